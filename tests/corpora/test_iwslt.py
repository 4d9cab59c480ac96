from pathlib import Path

import pytest

from deepspeech_app.corpora.iwslt import read_iwslt
from deepspeech_app.diagnosis.spelling import spelling_differences
from deepspeech_app.errors import UserError

SEGMENTS = """- {duration: 1.5, offset: 0.25, speaker_id: 007, wav: a.wav}
- {duration: 2, offset: 3.0, rW: 4, wav: b.wav}
"""


def save(root, split, **texts):
    (folder := Path(root, split, "txt")).mkdir(parents=True)
    (folder / f"{split}.yaml").write_text(SEGMENTS)
    for language, text in texts.items():
        (folder / f"{split}.{language}").write_bytes(text.encode())


def test_the_spoken_language_is_the_first_of_the_folders_pair():
    for split in ("train", "dev", "tst-COMMON"):
        save("en-de/data", split, en="\ufeffone\u2028line\r\ntwo\r\n\r\n", de="eins\nzwei\n")
    save("en-de/data", "tst2023")
    clips = list(read_iwslt(Path("en-de"), None))
    assert [clip.split for clip in clips[::2]] == ["val", "train", "test"]
    first, second = clips[:2]
    assert first[:3] == ("en-de/data/dev/wav/a.wav", 0.25, 1.5)
    assert (first.text, first.speaker) == ("one\u2028line", "007")
    assert (second.text, second.speaker) == ("two", None)


def test_a_translation_is_never_taken_by_a_guess():
    save("corpus", "train", que="huk\niskay\n", spa="uno\n")
    with pytest.raises(UserError, match=r"text_suffix=\.que or text_suffix=\.spa"):
        list(read_iwslt(Path("corpus"), None))
    assert next(read_iwslt(Path("corpus"), ".que")).text == "huk"
    with pytest.raises(UserError, match=r"train\.spa has 1 line, and .* has 2 segments"):
        list(read_iwslt(Path("corpus"), ".spa"))


def test_a_mark_that_only_one_set_uses_is_named_with_an_example():
    train = ["t'anta mikuy", "wasi"] * 40
    assert spelling_differences(train, train[:30]) == []
    assert spelling_differences(train, ["tanta"]) == []  # too little text to tell
    [line] = spelling_differences(train, ["tanta mikuy", "wasi"] * 20)
    assert line.startswith('"\'" occurs 40 times in training, and 0 in validation')
    assert "training has t'anta where validation has tanta" in line


def test_a_digraph_is_named_only_if_words_are_spelled_both_ways():
    plain = ["qipa qawa qari huk hatun"] * 20
    [line] = spelling_differences(["qhipa qhawa qhari huk hatun"] * 20, plain)[:1]
    assert line.startswith('"qh" occurs 60 times in training, and 0 in validation')
    assert "training has qhipa where validation has qipa" in line
    assert spelling_differences(["qipa qawa qari huk hatun qhuwa"] * 20, plain) == []
