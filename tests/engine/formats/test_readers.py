import pytest
from checkpoint_doctor.engine.formats.opening import open_checkpoint
from checkpoint_doctor.engine.formats.registry import FORMATS, READERS, format_title
from helpers import doctor, save
from samples import TENSORS, WRITERS, sample


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.read.__module__.rpartition(".")[2])
def test_every_reader_names_its_formats_and_no_two_formats_share_a_name(reader):
    for form in reader.formats:
        assert FORMATS[form.name] is form and form.title and " " not in form.name
        assert all(suffix.startswith(".") and suffix.islower() for suffix in form.suffixes)


@pytest.mark.parametrize("name", WRITERS)
def test_every_sample_is_read_as_a_listed_format_and_shown_by_its_title(name):
    checkpoint = open_checkpoint(sample(name))
    form = FORMATS[checkpoint.format.removesuffix(" shards")]
    assert format_title(checkpoint).startswith(form.title)
    assert form.title in doctor("diagnose", name, as_json=False).text


@pytest.mark.parametrize("suffix", sorted({suffix for form in FORMATS.values() for suffix in form.suffixes}))
def test_a_suffix_that_promises_another_format_is_reported(suffix):
    path = save(TENSORS).rename(f"model{suffix}")
    expected = set() if suffix in FORMATS["torch-zip"].suffixes else {"wrong-extension"}
    assert doctor("diagnose", path).codes() == expected
