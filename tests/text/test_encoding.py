from pathlib import Path

import pytest

from deepspeech_app.errors import UserError
from deepspeech_app.text.encoding import open_text, use_code_page

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
TEXTS = ["a", "a.wav,one two\n", "привет", "ภาษา", "世界上的人们都在说话\n", "नम नम"]


@pytest.fixture(autouse=True)
def _no_code_page():
    yield
    use_code_page(None)


def read(data):
    Path("file").write_bytes(data)
    with open_text("file", "transcript") as file:
        return file.read()


@pytest.mark.parametrize("text", ["", *TEXTS])
@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
@pytest.mark.parametrize("named", [None, "cp1254", "utf-16-le"])
def test_a_byte_order_mark_settles_the_encoding(text, encoding, named, caplog):
    use_code_page(named)
    assert read(f"\ufeff{text}".encode(encoding)) == text
    assert not caplog.text


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("encoding", WIDE)
def test_utf_16_without_a_mark_gets_a_message_until_it_is_named(text, encoding, caplog):
    for named in (None, "cp1254"):
        use_code_page(named)
        caplog.clear()
        try:
            read(text.encode(encoding))
            message = caplog.text
        except UserError as error:
            message = str(error)
        assert "without a byte-order mark. Save it as UTF-8, or add encoding=utf-16-le" in message
    use_code_page(encoding)
    assert read(text.encode(encoding)) == text
    assert read(text.encode()) == text  # a command's other files may be UTF-8


def test_a_table_in_utf_16_without_a_mark_is_refused():
    with pytest.raises(UserError, match="without a byte-order mark"):
        read("audio,text\n".encode("utf-16-le"))


def test_a_stray_zero_byte_does_not_cost_the_whole_file(caplog):
    assert read(b"a.wav,one\0two\n") == "a.wav,one\0two\n"
    assert "zero or control bytes" in caplog.text


@pytest.mark.parametrize(("name", "is_a_list"), [("a.csv,b.csv", True), ("Smith, J.csv", False)])
def test_two_names_with_a_comma_between_get_a_hint_of_brackets(name, is_a_list):
    Path("a.csv").touch()
    with pytest.raises(UserError, match="No such file") as refusal, open_text(name, "manifest"):
        pass
    assert ("as in [a,b]" in str(refusal.value)) == is_a_list
