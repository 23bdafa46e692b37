"""What the tests of answering from documents share."""

from command import FIXTURES

MUSEUM = FIXTURES / "museum"
# Their weights are random, so they find nothing in particular. The last two decide for them.
TINY = ("--embedder", FIXTURES / "bert_embedder", "--reranker", FIXTURES / "bert_reranker")
ALWAYS = ("--strictness", -100)
NEVER = ("--strictness", 100)

GERMAN = """# Öffnungszeiten

Das Museum ist von Dienstag bis Sonntag von zehn bis siebzehn Uhr geöffnet. Am Montag bleibt das
ganze Haus geschlossen, wenn der Tag kein Feiertag ist.

# Hunde

Hunde müssen leider draußen warten, aber Blindenhunde sind bei uns natürlich immer willkommen.
"""


def check_sources(reply):
    """The fields that every answered reply has, whichever way it came."""
    assert reply["answered"] and 1 <= len(reply["sources"]) <= 3
    for source in reply["sources"]:
        assert source["quote"] and source["text"][source["quote_start"] :].startswith(
            source["quote"]
        )
        assert source["file"] and not source["file"].startswith("/")
