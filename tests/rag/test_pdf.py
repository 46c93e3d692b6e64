import json

import pytest
from fpdf import FPDF
from fpdf.enums import AccessPermission, EncryptionMethod
from PIL import Image

from nightfuse import NightfuseError
from nightfuse.internal.rag.chunking import chunk_documents
from tests.support.project import NIGHT, write_files

SCAN = None


def make_pdf(*pages, **encryption):
    """Return a PDF. Each page is SCAN, or a text in which "|" starts the next column."""
    pdf = FPDF()
    pdf.set_font("helvetica")
    if encryption:
        pdf.set_encryption("owner", encryption_method=EncryptionMethod.AES_256, **encryption)
    for page in pages:
        pdf.add_page()
        if page is SCAN:
            pdf.image(Image.new("L", (50, 50)))
            continue
        for column, text in enumerate(page.split("|")):
            for row, line in enumerate(text.split("\n")):
                pdf.text(10 + 100 * column, 20 + 6 * row, line)
    return bytes(pdf.output())


def read_chunks(folder, pdf):
    write_files(folder, {"a.pdf": pdf})
    return list(chunk_documents(folder, 1000, 0, None).values())


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("an inter-\nnational ré-\nsumé", "an international résumé"),
        ("a tele-\ncommuni-\ncation", "a telecommunication"),
        ("a SE-\nQUENCE", "a SEQUENCE"),
        ("COVID-\n19, Anglo-\nSaxon, PDF-\nbased", "COVID-19, Anglo-Saxon, PDF-based"),
        ("an e-mail, an e-\nmail", "an e-mail, an e-mail"),
        ("well known, well-\nknown", "well known, well-known"),
        ("in formation, in-\nformation", "in formation, information"),
        ("JavaScript, Java-\nScript", "JavaScript, JavaScript"),
        ("pages 10-\n20 -\nor so", "pages 10- 20 - or so"),
        ("The left column\nends here.|The right one\nfollows.", "The left column ends here. The right one follows."),
        ("A word\nthat con-|tinues on\nthe right", "A word that continues on the right"),
    ],
)
def test_lines_and_columns_become_running_text(page, text, tmp_path):
    assert read_chunks(tmp_path, make_pdf(page)) == [text]


def test_ligatures_are_spelled_out(tmp_path):
    # The standard fonts have two ligatures, which this encoding puts in place of the digits 1 and 2.
    pdf = make_pdf("the 1nal 2ow").replace(b"/WinAnsiEncoding", b"<</Differences [49 /fi /fl]>>")
    assert read_chunks(tmp_path, pdf) == ["the final flow"]


def test_a_copy_protected_file_is_read(tmp_path):
    assert read_chunks(tmp_path, make_pdf("Protected", permissions=AccessPermission.none())) == ["Protected"]


def test_a_file_that_needs_a_password_is_refused(tmp_path):
    with pytest.raises(NightfuseError, match=r"a\.pdf is damaged or locked by a password"):
        read_chunks(tmp_path, make_pdf("Locked", user_password="secret"))


def test_scanned_pages_are_named(tmp_path, caplog):
    assert read_chunks(tmp_path, make_pdf(SCAN, "Typed", SCAN)) == ["Typed"]
    assert "a.pdf has no text on pages 1, 3." in caplog.text


def test_a_scan_with_a_stamp_is_named_but_a_page_with_a_logo_is_not(tmp_path, caplog):
    pdf = FPDF()
    pdf.set_font("helvetica")
    for picture_width in (20, 200):
        pdf.add_page()
        pdf.image(Image.new("L", (50, 70)), 0, 0, picture_width)
        pdf.text(10, 290, "Page footer")
    read_chunks(tmp_path, bytes(pdf.output()))
    assert "a.pdf has a picture with only a few words on page 2." in caplog.text


def test_a_wholly_scanned_file_is_refused_even_beside_good_ones(tmp_path):
    write_files(tmp_path, {"good.txt": "Typed"})
    with pytest.raises(NightfuseError, match=r"a\.pdf has no text on any page"):
        read_chunks(tmp_path, make_pdf(SCAN, SCAN))


def test_a_blocked_text_does_not_return_under_a_new_id(project, nightfuse):
    def retrieve(first_page):
        write_files(project.root, {"docs/a.pdf": make_pdf(first_page, "A public note")})
        said = nightfuse("retrieve", "docs", "--night", NIGHT)
        assert said.code == 0
        lines = (project.root / "corpus.jsonl").read_text().splitlines()
        return [json.loads(line)["_id"] for line in lines], said.err

    write_files(project.root, {"questions.txt": "Which note?"})
    project.configure({"bm25": {"encoder": "bm25"}}, texts={"queries": "questions.txt", "corpus": "corpus.jsonl"})
    (secret, public), _ = retrieve("A secret note")
    assert nightfuse("run", "--night", NIGHT, "--engine", "local").code == 0
    assert nightfuse("block", secret).code == 0
    assert retrieve("A secret note")[0] == [secret, public]

    doc_ids, warnings = retrieve("A secret note.")
    assert doc_ids == [public] and f"{secret} is blocked" in warnings
    assert nightfuse("unblock", secret).code == 0
    assert len(retrieve("A redacted note")[0]) == 2
