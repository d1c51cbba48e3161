"""Stop words, slang replacements, and the reader of a user's `--spellings` file."""

import re

from rainband.core.errors import UsageError
from rainband.fs import Location

_SLANG = """
    2day=today 2moro=tomorrow 2morrow=tomorrow tmrw=tomorrow 2nite=tonight 2night=tonight
    tonite=tonight nite=night b4=before bc=because bcoz=because cos=because coz=because
    cuz=because abt=about gr8=great l8r=later luv=love msg=message govt=government ppl=people
    pls=please plz=please thx=thanks thanx=thanks tho=though thru=through ur=your wat=what
    wud=would yr=year yrs=years hr=hour hrs=hours mins=minutes pic=picture pics=pictures
"""

_STOP_WORDS = """
    about after again all also am an and any are aren as at be because been before being both but
    by can could couldn did didn do does doesn doing don each for from had hadn has hasn have haven
    having he her here hers him his how if im in into is isn it its just ll me more most my no nor
    not now of off on once only or other our ours out over re she should shouldn so some such than
    that the their theirs them then there these they this those though through to too until up ve
    very was wasn we were weren what when where which while who whom why will with would wouldn you
    your yours rt via amp ht htt http https
"""

SPELLINGS = dict.fromkeys(_STOP_WORDS.split(), "") | dict(re.findall(r"(\w+)=(\w+)", _SLANG))
"""Maps a word to its replacement, or a stop word to ""."""


def read_spellings(path: Location) -> dict[str, str]:
    """Parse a file with a word and its replacement on each line. A word alone is a stop word."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"{path} cannot be read as a UTF-8 table of spellings: {error}") from None
    spellings = {}
    for number, line in enumerate(lines, 1):
        words = re.findall(r'[^\s,;=>"]+', line.partition("#")[0])
        if len(words) > 2:
            raise UsageError(f"{path}:{number}: write one word, then at most one to read it as.")
        if words:
            spellings[words[0]] = "".join(words[1:])
    return spellings
