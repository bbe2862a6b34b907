import pytest
from IPython.core.formatters import DisplayFormatter

import aezoo


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_notebook_draws_boards_and_figures_without_pyplot(blobs, capsys):
    show = DisplayFormatter().format
    assert "logistic" in show(aezoo.run("logistic", data=blobs))[0]["text/html"]
    figures = aezoo.figures()
    assert figures and all(show(figure)[0]["image/png"] for figure in figures.values())
    for data in (blobs, "digits"):
        assert show(aezoo.fit(data, "residual-svd").explain(data).figure())[0]["image/png"]
    assert capsys.readouterr() == ("", "")
