import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband import UsageError
from rainband.apps.stories.text.spellings import read_spellings
from rainband.apps.stories.text.tokenizer import MAX_TERMS, Tokenizer

TOKENIZER = Tokenizer()


def terms(text, tokenizer=TOKENIZER):
    return tokenizer.terms([text]).rows[:, 0].tolist()


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("STORM Warning!", "storm warning"),
        ("ＳＴＯＲＭ 𝐰𝐚𝐫𝐧𝐢𝐧𝐠", "storm warning"),
        ("Séisme Se\u0301isme Straße İzmir", "seisme strasse izmir"),
        ("fish &amp; chips &amp;lt;caf&eacute;&gt;", "fish chips cafe"),
        ("RT @ana_1: flood @ben.bsky.social @cy@host.example rising", "flood rising"),
        ("flood https://t.co/Ab1?x=y www.rain.example bit.ly/x9 rising", "flood rising"),
        ("U.S./China talks.Today", "china talks today"),
        ("#flood #HarbourFire", "flood harbour fire"),
        ("sureeeee ppl coz 2nite", "sure people tonight"),
        ("earthquakes earthquake", "earthquake"),
        ("1,031 hurt", "1031 hurt"),
        ("flo\u00adod\u200brising 🌧️", "flood rising"),
        ("زِلْزَال", "زلزال"),
        ("ｶﾞｽ", "ガス"),
        ("東京で地震https://t.co/x地震", "東京 京で で地 地震"),
    ],
)
def test_spellings_of_one_thing_give_the_same_terms(text, plain):
    assert terms(text) == terms(plain)
    assert len(terms(plain)) == len(plain.split())


@pytest.mark.parametrize(("a", "b"), [("कम", "काम"), ("かき", "がき"), ("1000001", "1000002")])
def test_different_words_stay_apart(a, b):
    assert terms(a) != terms(b)


def test_a_huge_post_is_truncated():
    assert len(terms(" ".join(map(str, range(10**5))))) == MAX_TERMS


def test_users_extend_the_spellings(tmp_path):
    path = tmp_path / "spellings.txt"
    path.write_text("# ours\nQuake = earthquake\n\nbreaking\nwho,who\n")
    tokenizer = Tokenizer(read_spellings(path))
    assert terms("BREAKING quake", tokenizer) == terms("earthquake")
    assert terms("who", tokenizer) != terms("who") == []
    with pytest.raises(UsageError, match="several words"):
        Tokenizer({"nyc": "new york"})


@given(st.lists(st.text(st.characters() | st.sampled_from("#@.:/w 1,a&;東\u3099"), max_size=30)))
def test_a_texts_terms_do_not_depend_on_its_neighbours(texts):
    assert TOKENIZER.terms(texts).rows[:, 0].tolist() == [t for text in texts for t in terms(text)]
