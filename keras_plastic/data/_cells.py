"""What the text of one cell means: a gap, a number, a date, a label, a category or a heading.

Every table goes through these functions, whatever its format and whatever it is read for.
"""

import datetime
import functools
import hashlib
import re
import unicodedata

SPREADSHEET_ERRORS = ("#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#DIV/0!")
_MISSING = {"", "na", "n/a", "nan", "nat", "null", "<na>", "\\n"} | {
    error.casefold() for error in SPREADSHEET_ERRORS
}
GAPS = _MISSING | {"none", "?", "-", "\N{EN DASH}", "\N{EM DASH}"}
"""What stands for a missing feature, in lower case. As a label, "None" is a class."""

_BOOLEANS = {"true": 1.0, "false": 0.0}
_SIGNS = re.compile(r"[$€£¥₹]")


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} '’]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-./])(\d{1,2})\2(\d{1,4})([ T,].*)?")
_MONTH_NAME = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_YEAR = re.compile(r"\b\d{4}\b|^\d\d?[- ][a-z]+[- ]\d\d\b", re.IGNORECASE)
_ISO_MONTH = re.compile(r"\d{4}-(0[1-9]|1[0-2])")
_TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?", re.ASCII)
_EPOCH = datetime.datetime(1970, 1, 1)


def hash_of(content: bytes) -> int:
    """Returns the first 8 bytes of the SHA-256, as a number."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def encodable(text: str) -> str:
    """Replaces half an emoji, which JSON from a cut message may hold, by U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_missing(label: str) -> bool:
    return label.strip().casefold() in _MISSING


def is_gap(cell: str) -> bool:
    return cell.strip().casefold() in GAPS


def name_in(cell: str) -> str:
    """Returns a cell as a label or an ID. It stays text, so "007" is not "7"."""
    name = unicodedata.normalize("NFC", " ".join(cell.split()))
    # pandas writes 1 as 1.0 as soon as its column has a gap.
    whole = _WHOLE_WITH_POINT.fullmatch(name)
    return whole[1] if whole else name


def category_in(cell: str) -> str:
    """Returns a cell as a category, without its case and a final period. A gap is ""."""
    if is_gap(cell):
        return ""
    return name_in(unicodedata.normalize("NFKC", cell)).casefold().removesuffix(".")


@functools.lru_cache(4096)
def heading_key(heading: str) -> str:
    """Returns what is left of a heading without case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", heading).casefold())


def numbers_in(cell: str) -> dict[str, float]:
    """Returns a cell's value for each decimal mark with which it is a number.

    "1,5" has one reading, "12" has two that agree, and "1.200" has two that differ.
    """
    text = unicodedata.normalize("NFKC", cell).strip().casefold().replace("\N{MINUS SIGN}", "-")
    if text in _BOOLEANS:
        return dict.fromkeys(_NUMBER, _BOOLEANS[text])
    divisor = 100 if text.endswith("%") else 1
    text = _SIGNS.sub("", text.removesuffix("%")).strip()
    if text.startswith("(") and text.endswith(")"):  # as accountants write a negative number
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if text.lstrip("+-") in ("inf", "infinity"):
        return dict.fromkeys(_NUMBER, float(text.lstrip("+-")))
    readings = {}
    for mark, pattern in _NUMBER.items():
        if pattern.fullmatch(text):
            digits = re.sub(rf"[^-+e\d{mark}]", "", text).replace(mark, ".")
            readings[mark] = float(digits) / divisor
    return readings


def dates_in(cell: str) -> dict[str, float]:
    """Returns a cell's days since 1970, for each order ("dmy", "mdy") in which it is a date.

    A time counts as it is written, so a time zone changes nothing.
    """
    text = unicodedata.normalize("NFKC", cell).strip()
    if _ISO_MONTH.fullmatch(text):
        text += "-01"
    numeric = _NUMERIC_DATE.fullmatch(text)
    if numeric:
        first, separator, second, third, time = numeric.groups("")
        if len(first) == 4:
            spellings = dict.fromkeys(("dmy", "mdy"), f"{first}-{second:0>2}-{third:0>2}{time}")
        elif len(third) == 4 or (len(third) == 2 and (separator == "/" or len(second) == 2)):
            # With a short year, 17.05.24 is a date and 1.2.10 is a version.
            year = third if len(third) == 4 else datetime.datetime.strptime(third, "%y").year
            spellings = {"dmy": f"{year}-{second:0>2}-{first:0>2}{time}"}
            # Nobody writes the month first between points.
            if separator == ".":
                spellings["mdy"] = spellings["dmy"]
            else:
                spellings["mdy"] = f"{year}-{first:0>2}-{second:0>2}{time}"
        else:
            return {}
    elif len(text) < 40 and _MONTH_NAME.search(text) and _YEAR.search(text):
        spellings = dict.fromkeys(("dmy", "mdy"), text)
    else:
        return {}
    days = {order: _days(spelling) for order, spelling in spellings.items()}
    return {order: value for order, value in days.items() if value is not None}


def time_in(cell: str) -> float | None:
    """Returns a time without a date, such as "13:45" or "1:45:00 PM", as a share of the day."""
    time = _TIME.fullmatch(unicodedata.normalize("NFKC", cell).strip().casefold())
    if not time:
        return None
    hours, minutes, seconds, half = time.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + (12 if half == "pm" else 0)
    return (hour + int(minutes) / 60 + float(seconds) / 3600) / 24


def _days(text: str) -> float | None:
    from dateutil import parser

    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        try:  # many times slower, but it knows "31 Jan 2024" and "9:30 PM"
            if re.match(r"\d{4}-(00|1[3-9]|[2-9]\d)-", text):
                return None  # dateutil would swap the day and the month
            moment = parser.parse(text, default=_EPOCH, ignoretz=True)
        except (ValueError, OverflowError):
            return None
    return (moment.replace(tzinfo=None) - _EPOCH) / datetime.timedelta(days=1)
