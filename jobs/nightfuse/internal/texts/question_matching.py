"""Decides whether two ways of typing a question are the same question.

A miss can be searched live, whereas nobody notices the hits of a different question. So case is ignored only in
ordinary words. "HOW DO I PAY" is "How do I pay?", but `git branch -D` is not `git branch -d`, and 5 MW is not 5 mW.

`fold_question` gives a key that ignores all case, by which `questions` finds the candidates. `is_same_question` then
compares each candidate word by word. Releases store the key, so a change to it needs an upgrade in `questions`.
"""

import re
import unicodedata

from nightfuse.internal.texts.text_files import collapse_whitespace

# Keyboards and phones differ in the apostrophes and quotes that they type.
_QUOTE_VARIANTS = dict.fromkeys("\u2018\u2019\u02bc\u00b4", "'") | dict.fromkeys("\u201c\u201d\u201e", '"')
_PLAIN_QUOTES = str.maketrans(_QUOTE_VARIANTS)
# What a folded question has in place of each variant. The last two are the Turkish dotless i and the folded dotted I.
FOLDED_VARIANTS = _QUOTE_VARIANTS | {"\u0131": "i", "i\u0307": "i"}
_TURKISH_LOWER_CASE = str.maketrans({"I": "\u0131", "\u0130": "i"})

_FULL_OR_HALF_WIDTH = re.compile("[\uff00-\uffef]+")
# Chinese and Japanese are written without spaces, so a space beside one of their characters means nothing. Neither
# does a space before punctuation.
_UNSPACED_SCRIPT = "[\u3001-\u30ff\u3400-\u9fff]"
_MEANINGLESS_SPACE = re.compile(f" (?:(?={_UNSPACED_SCRIPT}|[,;:?!])|(?<={_UNSPACED_SCRIPT} ))")
# The escapes are the ellipsis, the Chinese comma and full stop, the Arabic question mark and full stop, and the danda.
_CLOSING_PUNCTUATION = " .?!,;:\u2026\u3001\u3002\u061f\u06d4\u0964"
# The escapes are the inverted question mark and exclamation mark of Spanish.
_OPENING_PUNCTUATION = " \u00bf\u00a1"

_WORD_SEPARATOR = re.compile(f"(?:[ ,;?!\u00bf\u00a1\u2013\u2014]|{_UNSPACED_SCRIPT})+")
# Letters, which hyphens or apostrophes may join, with a sentence's punctuation around them. C# and C++ count too.
_ORDINARY_WORD = re.compile(r"""["'(\u00ab]*([^\W\d_]+(?:['-][^\W\d_]+)*)[#+]*["').:\u00bb\u2026]*""")
# An exclamation mark is a factorial after a number, and part of a command after a word that begins with a symbol.
_CODE_BEFORE_EXCLAMATION_MARK = re.compile(r"(\d+|[:$#%@]\w*)!+")
# Bits differ from bytes, and milli from mega, only in case.
_UNIT = re.compile(r"[kmgtp]i?b(ps)?|m(w|wh|v|ah|hz|j|pa|g|m|l|s|\u03c9)", re.IGNORECASE)
# Unless the whole question is in capitals, these do not mean what the same words in small letters do.
_ACRONYMS_THAT_ARE_WORDS = {"US", "IT", "WHO"}


def fold_question(question: str) -> str:
    """Return a question without its differences in case, apostrophes, character width, spacing and closing punctuation.

    Other symbols are kept, so `C#` stays different from `C`. A question of nothing but punctuation keeps it.

    Example:
        >>> fold_question("  What is  C# ?")
        'what is c#'
    """
    folded = unicodedata.normalize("NFC", _normalize(question).casefold())
    if not folded.isascii():
        for variant, plain in FOLDED_VARIANTS.items():
            folded = folded.replace(variant, plain)
    return folded


def is_same_question(first: str, second: str) -> bool:
    """Tell whether two questions with the same folded form differ only in ways that carry no meaning.

    Example:
        >>> is_same_question("What does -d do?", "WHAT DOES -d DO"), is_same_question("Is it 5 mW?", "Is it 5 MW?")
        (True, False)
    """
    if _find_meaningful_ending(first) != _find_meaningful_ending(second):
        return False
    word_pairs = zip(_split_into_words(first), _split_into_words(second), strict=False)
    previous_word = ""
    for word, other_word in word_pairs:
        if word != other_word and not (
            _have_same_letters(word, other_word)
            and _is_ordinary_word(word, previous_word, first)
            and _is_ordinary_word(other_word, previous_word, second)
            and (first.isupper() or second.isupper() or not _are_different_symbols(word, other_word))
        ):
            return False
        previous_word = word
    return True


def identify_question(question: str) -> str:
    """Return a key that two questions share only if they are the same, for use where one of them is not at hand.

    No key can say all that `is_same_question` does, because "co" is both "Co" and "CO", while those two differ. So a
    few spellings of one question, such as "STRASSE" and "Straße", have different keys.

    Example:
        >>> len({identify_question(text) for text in ("Git branch -d?", "git branch -d", "git branch -D")})
        2
    """
    words = _split_into_words(question)
    for position, word in enumerate(words):
        if word.islower():
            continue
        may_be_symbol = len(word) == 2 and word.isupper() and not question.isupper()
        if not may_be_symbol and _is_ordinary_word(word, words[position - 1] if position else "", question):
            words[position] = word.replace("\u0130", "i").lower()
    return "\t".join([fold_question(question), _find_meaningful_ending(question), *words])


def _normalize(question: str) -> str:
    # NFKC is applied only to the width variants, because on the whole text it would also turn "10²" into "102".
    text = _FULL_OR_HALF_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), question)
    text = _MEANINGLESS_SPACE.sub("", collapse_whitespace(unicodedata.normalize("NFC", text)))
    return text.rstrip(_CLOSING_PUNCTUATION).lstrip(_OPENING_PUNCTUATION) or text


def _find_meaningful_ending(question: str) -> str:
    """Return the closing punctuation that is part of the last word, as in `cd ..`, `:q!` or `5!`, or else ""."""
    last_word = collapse_whitespace(question).rstrip(" ?").rpartition(" ")[2]
    if last_word == "..":
        return last_word
    return "!" if _CODE_BEFORE_EXCLAMATION_MARK.fullmatch(last_word) else ""


def _are_different_symbols(word: str, other_word: str) -> bool:
    """Tell whether two spellings of a word are a pair such as `Co` and `CO`, which are cobalt and carbon monoxide."""
    return len(word) == 2 and word[0].isupper() and other_word[0].isupper()


def _split_into_words(question: str) -> list[str]:
    return _WORD_SEPARATOR.split(_normalize(question).translate(_PLAIN_QUOTES))


def _have_same_letters(word: str, other_word: str) -> bool:
    """Compare two words apart from case. Folding goes further: it joins German's ß with ss, and Turkish's two i's."""
    if word.lower() == other_word.lower() or word.upper() == other_word or other_word.upper() == word:
        return True
    return word.translate(_TURKISH_LOWER_CASE).lower() == other_word.translate(_TURKISH_LOWER_CASE).lower()


def _is_ordinary_word(word: str, previous_word: str, question: str) -> bool:
    """Tell whether a word's case is a matter of style, which it is not in `-D`, `$PATH`, `getUser`, `MB` or `5 M`."""
    match = _ORDINARY_WORD.fullmatch(word)
    if not match:
        return False
    letters = match[1]
    is_letter_after_number = len(letters) == 1 and previous_word[-1:].isdigit()
    if is_letter_after_number or _UNIT.fullmatch(letters):
        return False
    if letters in _ACRONYMS_THAT_ARE_WORDS and not question.isupper():
        return False
    return all(part.isupper() or part[1:] == part[1:].lower() for part in re.split("['-]", letters))
