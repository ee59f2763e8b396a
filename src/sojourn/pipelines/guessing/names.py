"""What exports call their columns. Each tuple holds patterns for a column's words, best first."""

import re

_PERSON = (
    "(customer|cust|account|member|subscriber|client|donor|patient|person|player|visitor|buyer"
    "|guest|student|subject|kunden?|cliente|usuario)"
)
# These are as often the seller, or a fact about the user.
_OTHER = "(employee|author|organi[sz]ation|org|company|tenant)"
_ID = " ?(id|uuid|key|number|num|nummer|no|nr|ref|code|hash)"
USERS = (
    "user pseudo id",
    f"person id|{_PERSON} unique id",
    "distinct id",
    f"users?{_ID}|(id )?user|uid",
    f"{_PERSON}s?{_ID}|(id|n|no|num|code|cod) {_PERSON}",
    _PERSON,
    f"(.* )?(user|{_PERSON}){_ID}|ptnum|pid",
)
STAND_INS = (
    "(anonymous|amplitude) id",
    f"(.* )?{_OTHER}s?{_ID}",
    f"((user|{_PERSON}) ?)?e ?mail( address)?",
    "device id",
)
LABELS = (f"(user|{_PERSON}) ?(name|login)", "employee|author|login", f"name|{_OTHER}")

TIMES = (
    "event (timestamp|time)",
    "timestamp|time|ts|date ?time|occurred( at)?",
    "((event|activity|order|invoice|purchase|transaction|visit) ?)?(date|time|day)",
    "created( at| on| date)?",
    ".*",
)
NOT_THE_EVENT = re.compile(
    r"receiv|sent|load|process|ingest|insert|updat|modif|export|sync|first|previous|sign|regist"
    r"|birth|join|cancel|trial|due|ship|deliver|current"
)
AXES = ("time|t|step|period|wave|tick", "(day|week|month|year)s?( .*)?", "age|visit|seq(uence)?")


def _dated(words: str) -> str:
    return f"((date|fecha|data) (of |de )?)?({words})( ?(date|datum|time|at|on))?"


_OF = "((subscription|membership|contract|service|valid|effective|active|vertrags) ?)?(t ?)?"
STARTS = (
    "start date",
    _dated(_OF + "(start(s|ed)?|beginn?|from|since|entry)"),
    _dated(
        "period (start|from)|sign(ed)? ?up|subscribed|join(ed)?|regist(ered|ration)"
        "|enroll?(ed|ment)|activat(ed|ion)|hired?|opened|first payment|(customer|member) since"
        "|d[eé]but|alta|in[ií]cio"
    ),
)
ENDS = (
    _dated("ended"),
    _dated(_OF + "(end[se]?|stop|to|until|through|exit)"),
    _dated(
        "period (end|to)|churn(ed)?|expir(y|es|ed|ation)|left|unsubscribed"
        "|(termin|deactiv)at(ed|ion)|fin|baja|fim"
    ),
    _dated("cancel(l?ed|l?ation)?|closed|deleted|kündigungs?"),
)

FLAG = "(is )?(active|subscribed|churned)"
STATES = ("(.* )?state", "(.* )?(status|stage)", FLAG)
PLANS = ("(.* )?(plan|tier)( .*)?", "category|page")
EVENTS = ("event( name| type)?", "action|activity")
MONEY = ("revenue|amount|total|mrr", ".*(revenue|amount|value|total).*")
OF_AN_ORDER = "order (id|number|no)|line ?items?( .*)?|(fulfil+ment|financial) status"
OF_AN_ADDRESS = "(.* )?(city|country|zip|postal)( code)?"
LIFECYCLE = re.compile(r"(?i)(in)?active|trial(ing)?|churn(ed)?|(un)?subscribed|lapsed|dormant")
