"""These download two small encoders."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from fpdf import FPDF

from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models import local_models
from nightfuse.internal.models.embeddings import LocalEmbedder
from nightfuse.internal.rag.chunking import cut_text
from nightfuse.internal.rag.search import search_corpus
from nightfuse.internal.store.store import Store
from tests.support.project import write_files

pytestmark = pytest.mark.skipif(
    not find_spec("sentence_transformers"), reason="needs the extra [models]: make test MODELS=yes"
)
GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "pdfs-to-answers.md"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RETURNS = (
    "Returning parcels. You may return any order within 30 days of delivery. Put the goods in their box, attach the "
    "prepaid label and hand the parcel in at a post office. We refund the price within a week."
)
# Some of these share words with the questions, so BM25 prefers them to the document that has the answer.
OTHER_DOCUMENTS = {
    "docs/alerts.md": "# Alerts\n\nThe scheduler can send an alert to a webhook when a job runs for too long.",
    "docs/install.md": "# Installing\n\nCreate a virtual environment, and install the Python package with pip.",
    "docs/migrations.md": "# Migrations\n\nIf a migration fails, the database rolls back the whole transaction.",
    "docs/passwords.txt": "A password needs twelve characters. Never give it to a colleague.",
    "docs/canteen.txt": "The canteen serves soup and salad from noon, and has many vegetarian dishes.",
}


def test_the_guides_config_finds_a_document_that_shares_no_word_with_the_question(nightfuse, tmp_path):
    write_files(tmp_path, OTHER_DOCUMENTS)
    pdf, question = FPDF(), "How long can I send a package back?"
    pdf.set_font("helvetica")
    pdf.add_page()
    pdf.multi_cell(0, text=RETURNS)
    config = re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    write_files(
        tmp_path, {"docs/returns.pdf": bytes(pdf.output()), "questions.txt": question, "nightfuse.yaml": config}
    )
    assert nightfuse("retrieve", "docs").code == nightfuse("run", "--engine", "local").code == 0
    for asked in (question, "How many days do I have to give a shipment back?"):
        assert json.loads(nightfuse("ask", asked, "--json").out)["passages"][0]["doc_id"].startswith("returns.pdf")


def test_chunks_fit_the_token_limit_and_lose_nothing():
    text, model = "".join(map(chr, range(0x4E00, 0x4E00 + 1000))), LocalEmbedder(Encoder(model=MINILM))
    chunks = list(cut_text(text, 1000, 200, fits=model.is_within_token_limit))
    assert set("".join(chunks)) == set(text) and 200 < max(map(len, chunks)) <= 254


def test_a_models_own_prompts_and_similarity_are_used(tmp_path):
    model = local_models.load_model("SentenceTransformer", MINILM)
    own = type(model)(
        modules=list(model)[:2], prompts={"query": "Ask: ", "document": "Text: "}, similarity_fn_name="dot"
    )
    own.save(str(tmp_path / "model"))
    (((_, score),),) = search_corpus(
        Store(str(tmp_path)), Encoder(model=str(tmp_path / "model")), {"d": "sky"}, ["blue"], 1, print
    )
    assert score == pytest.approx(own.encode("Ask: blue") @ own.encode("Text: sky"), rel=1e-4) and score > 1
