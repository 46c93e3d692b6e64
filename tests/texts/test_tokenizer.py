# ruff: noqa: RUF001
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.rag.search import search_corpus
from nightfuse.internal.texts.tokenizer import tokenize


@pytest.mark.parametrize(
    ("question", "relevant", "other"),
    [
        ("주문을 취소하려면", "결제 전에는 주문이 취소됩니다", "영수증은 메일로 보냅니다"),
        ("책", "책을 빌립니다", "영수증은 메일로 보냅니다"),
        ("ﾒｰﾙｱﾄﾞﾚｽをかえたい", "メールアドレスはここです", "これをかいました"),
        ("猫", "一只小猫在睡觉", "一只小狗在睡觉"),
        ("ราคาน้ำมัน", "วันนี้น้ำมันแพงขึ้น", "วันนี้ฝนตกหนัก"),
        ("iPhone", "ซื้อiPhoneราคาถูก", "วันนี้ฝนตกหนัก"),
        ("ışık", "IŞIK yanıyor", "Kapı açık"),
        ("istanbul", "İSTANBUL'da kar", "Ankara'da kar"),
        ("فاتوره", "اُدْفَعْ الفَاتُورَةَ", "الشحن مجاني"),
        ("الغاء", "والإلغـــاء مجاني", "الشحن مجاني"),
        ("كلمة", "بالكلمات", "الشحن مجاني"),
        ("404", "خطأ ٤٠٤", "خطأ ٥٠٠"),
        ("שלום", "שָׁלוֹם", "תודה"),
        ("пароль", "Смена паро\u0301ля", "Смена адреса"),
        ("ΟΔΟΣ", "η οδός", "η πόλη"),
        ("किताब", "नई किताबें", "नई कातिब"),
        ("ecole", "Près de l’École", "Près de la gare"),
        ("école", "Pres de l'ecole", "Pres de la gare"),
        ("lodz coeur", "Łódź cœur", "lodz lac"),
        ("má", "má tôi", "ma tôi"),
        ("C++", "用C++17写", "C and C#"),
        ("c#", "Learn C#.", "C and C++"),
        ("C", "Learn C today", "C++ C#"),
        ("notepad", "Notepad++", "Vim"),
        ("x", "x+1", "y+1"),
        ("rows", "max_rows", "max_columns"),
        ("software", "soft\u00adware", "soft ware"),
        ("Acme", "Acme™", "Other"),
        ("e-mail", "email", "letter"),
    ],
)
def test_bm25_puts_the_relevant_text_first(question, relevant, other):
    # Ties go to the lowest id, so the relevant text has the highest.
    corpus = {"a": other, "b": "", "c": relevant}
    [hits] = search_corpus(None, Encoder(model="bm25"), corpus, [question], 1, print)
    assert [doc_id for doc_id, _ in hits] == ["c"]


def test_thai_words_with_the_vowel_am_stay_whole():
    assert tokenize("คำถามสำคัญ")[-1] == "สำคัญ"


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_has_the_same_words_composed_and_decomposed(text):
    assert tokenize(unicodedata.normalize("NFD", text)) == tokenize(unicodedata.normalize("NFC", text))
