"""A workbook's cell as it is shown. An answer is compared as text, and `0.25` is not `25%`."""

import calendar
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from itertools import islice

_PART = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|AM/PM|y+|m+|d+|h+|s+|[0#?][0#?,]*(?:\.[0#?]*,*)?|.', re.IGNORECASE)
_LOCAL_DATE = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}
"""Two built-in formats show a date as the reader's computer does, which the file does not say."""


def as_shown(value: object, number_format: str | None) -> str:
    form = number_format or "General"
    if isinstance(value, date | time):
        return _date(value, _PART.findall(_LOCAL_DATE.get(form, form).split(";")[0]))
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if "s" in form else "")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number(value, _PART.findall(form.split(";")[0]))
    return str(value)


def _literal(part: str) -> str:
    if part[0] == "[":  # a colour, a condition, or a currency with its locale, as in [$€-407]
        return part[2:-1].partition("-")[0] if part[1] == "$" else ""
    if part[0] in "_*":  # padding
        return ""
    return part[1:] if part[0] == "\\" else part.strip('"')


def _number(value: float, parts: list[str]) -> str:
    patterns = [part for part in parts if part[0] in "0#?"]
    zeros = "".join(patterns)
    if len(patterns) > 1 and set(zeros) == {"0"} and str(value).isdigit() and len(str(value)) <= len(zeros):
        figures = iter(str(value).zfill(len(zeros)))  # a code such as 000-00-0000
        return "".join("".join(islice(figures, len(part))) if part in patterns else _literal(part) for part in parts)
    if len(patterns) != 1:  # General, a fraction or an exponent
        return str(value)
    pattern = patterns[0].rstrip(",")  # each comma at the end divides by a thousand
    whole, _, fraction = pattern.partition(".")
    exact = abs(Decimal(str(value))) * 100 ** parts.count("%") / 1000 ** (len(patterns[0]) - len(pattern))
    digits = exact.scaleb(len(fraction)).to_integral_value(ROUND_HALF_UP).scaleb(-len(fraction))
    before, _, after = f"{digits:{',' if ',' in whole else ''}.{len(fraction)}f}".partition(".")
    after = after.rstrip("0").ljust(fraction.count("0"), "0")
    number = before.zfill(whole.count("0")) + (f".{after}" if after else "")
    text = "".join(number if part == patterns[0] else _literal(part) for part in parts).strip()
    return f"-{text}" if value < 0 else text


def _date(value: date | time, parts: list[str]) -> str:
    if isinstance(value, time):
        value = datetime.combine(date(1900, 1, 1), value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    codes = [part.lower() for part in parts]
    if value.time() == time() and "hh:mm:ss" in "".join(codes).replace(" h:", " hh:") and "yyyy" in codes:
        return value.date().isoformat()  # pandas and openpyxl give every date a time of day
    hour = (value.hour - 1) % 12 + 1 if "am/pm" in codes else value.hour
    numbers = {"d": value.day, "m": value.month, "h": hour, "s": value.second}
    names = {"m": calendar.month_name[value.month], "d": calendar.day_name[value.weekday()]}

    def shown(place: int, code: str) -> str:
        if code == "am/pm":
            return "AM" if value.hour < 12 else "PM"
        if code[0] == "y":
            return str(value.year) if len(code) > 2 else f"{value.year % 100:02}"
        if code[0] not in numbers:
            return _literal(parts[place])
        if len(code) > 2 and code[0] in names:
            return names[code[0]][: 3 if len(code) == 3 else None]
        is_minute = code[0] == "m" and ":" in (*codes[place - 1 : place], *codes[place + 1 : place + 2])
        return str(value.minute if is_minute else numbers[code[0]]).zfill(len(code))

    return "".join(shown(place, code) for place, code in enumerate(codes)).strip()
