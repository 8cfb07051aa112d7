import pytest

import meshir
from meshir.ir.versions import shardy_version, using_shardy


def test_a_choice_beats_the_environment_which_beats_the_default(monkeypatch):
    monkeypatch.delenv("MESHIR_SHARDY_VERSION", raising=False)
    with using_shardy(None):
        newest = shardy_version()
    monkeypatch.setenv("MESHIR_SHARDY_VERSION", "0.10")
    with using_shardy("0.12"), using_shardy(None):
        chosen = shardy_version()
    assert (newest, chosen, shardy_version()) == ("0.12", "0.12", "0.10")


def test_an_unknown_version_is_refused_with_its_source(monkeypatch):
    with pytest.raises(meshir.Error, match=r"shardy_version must be .*, not 0\.1"):
        using_shardy(0.10).__enter__()
    monkeypatch.setenv("MESHIR_SHARDY_VERSION", "9")
    with pytest.raises(meshir.Error, match=r"MESHIR_SHARDY_VERSION must be '0\.10' or '0\.12'"):
        shardy_version()
