"""Find whole words and numbers in a reply, so that `4` is not in 1945, nor `B` in Barcelona."""

import unicodedata
from collections.abc import Iterable, Sequence

import regex as re

# These scripts put no space between words, or before a particle, so each character stands alone.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]"
_LETTER = rf"(?:(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{N}}])"
_NUMBER = r"(?:(?<![\w)])-)?(?:\d+|(?<![\w.])(?=\.\d))(?:\.\d+)*"
_WORD = re.compile(rf"{_NUMBER}{_LETTER}*|{_LETTER}+(?:(?:\+\+|#)(?!\w))?|{_UNSPACED}")
_THOUSANDS = re.compile(r"(?<![\d,])\d{1,3}(?:,\d{3})+(?!\d)")
_DECIMAL = re.compile(r"(-?)(\d*)\.(\d*?)0*")
_ACRONYM = re.compile(r"\b(?:\p{L}\.){2,}")
_ARTICLES = ("a", "an", "the")
# Before these words an A or an I is a label. Before other lower-case ones it may be English.
_BEFORE_A_WORD = r"(?= (?!(?:is|was|and|or|because|since)\b)[a-z])"
_ENGLISH = re.compile(rf"(?:(?<=(?:^|[.!?:\n])\W*)A|\b[aI]){_BEFORE_A_WORD}")


def words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    text = _ACRONYM.sub(lambda letters: letters[0].replace(".", "") + " ", text)
    return list(map(_by_value, _WORD.findall(text)))


def _by_value(word: str) -> str:
    if not (number := _DECIMAL.fullmatch(word)):
        return word
    sign, whole, fraction = number.groups()
    return f"{sign}{whole or 0}.{fraction}".removesuffix(".")


def phrase(text: str) -> list[str]:
    """Its words, without a leading article."""
    found = words(text)
    return found[1:] if found[1:] and found[0] in _ARTICLES else found


def contains(reply: str, answer: str) -> bool:
    return first_named(reply, [answer]) is not None


def first_named(reply: str, names: Iterable[str]) -> str | None:
    """The longest of the names that start at the earliest word."""
    said = words(reply)
    places = ((_place(reply, said, name), -len(name), name) for name in names)
    return min((each for each in places if each[0] >= 0), default=(0, 0, None))[2]


def _place(reply: str, said: list[str], name: str) -> int:
    wanted = phrase(name)
    if not wanted:  # All symbols.
        start = reply.find(name.strip()) if name.strip() else -1
        return len(words(reply[:start])) if start >= 0 else -1
    if re.fullmatch("[A-Za-z]", name.strip()) and said != wanted:
        found = re.search(rf"(?<![\w']){name.strip()}(?![\w'+#])", _ENGLISH.sub("_", reply))
        return len(words(reply[: found.start()])) if found else -1
    starts = (start for start, word in enumerate(said) if word == wanted[0])
    return next((start for start in starts if said[start : start + len(wanted)] == wanted), -1)


def facts_in(reply: str, names: Sequence[str], deeds: Sequence[str]) -> set[tuple[str, ...]]:
    """Each deed with the nearest name on either side, which `by` swaps."""
    known = {word.casefold(): word for word in (*names, *deeds, "by")}
    said = [known[word] for word in words(reply) if word in known]
    facts = set()
    for place, deed in enumerate(said):
        before = [word for word in said[:place] if word in names][-1:]
        after = [word for word in said[place:] if word in names][:1]
        if deed in deeds and before and after:
            who, whom = (after, before) if said[place + 1] == "by" else (before, after)
            facts.add((*who, deed, *whom))
    return facts
