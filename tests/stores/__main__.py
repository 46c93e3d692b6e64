import subprocess
import sys
from pathlib import Path

from tests.stores import HELD, RERANKED, ROLLED_BACK, WITHDRAWN, write_dumps, write_file, write_project

root = Path(sys.argv[1])


def nightfuse(command, night, *arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "nightfuse", command, "--night", str(night), *arguments], cwd=root)
    assert done.returncode == status


write_project(root)
write_dumps(root)
for k in ("1", "60", "5"):  # superseded, current, rolled back
    nightfuse("run", ROLLED_BACK, "--skip-rerank", "--k", k)
nightfuse("rollback", ROLLED_BACK)
nightfuse("run", WITHDRAWN, "--skip-rerank")
nightfuse("rollback", WITHDRAWN, "--withdraw")
nightfuse("run", RERANKED)
write_file(root / f"dumps/b/{HELD}/run.trec", b"q0 Q0 stranger 1 1 tag\n")
nightfuse("run", HELD, "--skip-rerank", status=1)

# Format 1 had no blocks, so its store was written without these steps.
for arguments in (["block", "d1", "d2", "--reason", "Ticket 4711"], ["unblock", "d2"]):
    subprocess.run([sys.executable, "-m", "nightfuse", *arguments], cwd=root, check=True)
