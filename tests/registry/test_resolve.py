from pathlib import Path

import pytest

from aezoo import AezooError
from aezoo.registry import Registry
from aezoo.registry.entries import parse_assignments


def load(text):
    Path("registry.toml").write_text(text)
    return Registry.load()


def test_every_built_in_name_resolves():
    registry = Registry.load()
    assert not registry.plugins.broken
    for name in registry.entries["suites"]:
        assert registry.suite(name).combinations
    for name in registry.entries["combinations"]:
        assert registry.combination(name).recipes


MODEL, COMBINATION = '[models.mine]\nrecipe = "mlp"\n', "[combinations.mine]\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[models.mine]\nrecipe = "greedy_sae"', 'Did you mean "greedy-sae"'),
        (MODEL + "epoch = 3", 'Did you mean "epochs"'),
        (MODEL + 'epochs = "3"', "integer"),
        (MODEL + "epochs = true", "integer"),
        (MODEL + "epochs = 0", "greater than or equal to 1"),
        (MODEL + "dropout = 1.5", "less than 1"),
        (MODEL + "learning_rate = nan", "learning_rate"),
        (MODEL + "learning_rate = inf", "learning_rate"),
        (MODEL + "sizes = []", "at least 1"),
        (MODEL + "sizes = [8, -1]", "sizes"),
        ('[models.mine]\nrecipe = "denoiser"\nbase = "mine"', "cycle: mine -> mine"),
        ('[models.mine]\nrecipe = "denoiser"\nbase = 3', "a model's name"),
        ('[models.mine]\nrecipe = "denoiser"\nbase = "subspace"', "no `loss`"),
        ('[models.mine]\nrecipe = "residual-bank"\nmember = "mlp"', "no `encode`"),
        (
            '[models.mine]\nrecipe = "residual-bank"\nepochs = 1\nmember = "autoencoder"',
            "autoencoder.epochs",
        ),
        (COMBINATION + 'classifier = "mpl"', 'Did you mean "mlp"'),
        (COMBINATION + 'clasifier = "mlp"', 'Did you mean "classifier"'),
        (COMBINATION + 'encoder = "mlp"', "cannot be the encoder"),
        (COMBINATION + 'decoder = "mirror"', "needs an encoder"),
        (COMBINATION + 'encoder = "sae"\ndecoder = "autoencoder"', "sole encoder"),
        (COMBINATION + 'encoder = ["sae", "embed2"]\nclassifier = "sae"', "last encoder"),
        (COMBINATION + 'encoder = ["sae", "sae"]', "twice"),
        (COMBINATION + 'classifier = "subspace-bank"\nfine_tune = true', "needs a loss"),
        (COMBINATION + 'classifier = "mlp"\nfine_tune = { epochs = -1 }', "epochs"),
        (COMBINATION, "needs an encoder, a classifier or a detector"),
        ('[suites.mine]\ncombinations = ["mlpp"]', 'Did you mean "mlp"'),
        ('[suites.mine]\ncombinations = ["mlp"]\nrepeats = 0', "repeats"),
        ('[suites.mine]\ncombinations = ["mlp"]\nsweep = { sae.epochs = [1] }', "change nothing"),
        (COMBINATION + 'classifier = "mlp"\n[suites.mine]\ncombinations = "mlp"', "same name"),
        ("[datasets.mine]", "source"),
        ('[short_names]\nmine = "M"', "no combination named"),
        ('[short_names]\nmine.beta = "M"', "no model named"),
        ("[short_names]\nmine = 3", "must be text"),
    ],
)
def test_a_mistake_is_refused_naming_the_file_and_the_entry(text, expected):
    with pytest.raises(AezooError) as refused:
        load(text)
    assert "registry.toml" in str(refused.value)
    assert '"mine"' in str(refused.value)
    assert expected in str(refused.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("[models.a\n", "line 1"), ("[model.a]", 'Did you mean "models"'), ("models = 3", "a table")],
)
def test_a_malformed_file_is_named(text, expected):
    with pytest.raises(AezooError, match=rf"registry\.toml.*{expected}"):
        load(text)


def test_a_file_saved_on_windows_reads_the_same():
    Path("registry.toml").write_bytes(b'\xef\xbb\xbf[models.a]\r\nrecipe = "mlp"\r\nepochs = 7\r\n')
    assert Registry.load().model("a").epochs == 7


def test_a_model_without_a_recipe_changes_only_the_settings_that_it_names():
    recipe = load("[models.sae2]\nepochs = 3").combination("sae-layer2").recipes["sae2"]
    assert (recipe.epochs, recipe.sizes) == (3, (128, 64))


def test_a_copy_of_the_built_in_file_replaces_only_what_it_changes(caplog):
    built_in = (Path(__file__).parents[2] / "registry.toml").read_text("utf-8")
    with caplog.at_level("INFO", "aezoo"):
        registry = load(built_in.replace("[models.sae1]\n", "[models.sae1]\nepochs = 3\n"))
    assert [note for note in caplog.messages if "takes the place" in note] == [
        'Your "sae1" takes the place of the built-in one.'
    ]
    assert "sae-layer1" in registry.suite("classic").combinations


def test_a_combination_trains_if_a_recipe_within_it_has_a_loss():
    registry = Registry.load()
    assert registry.combination("residual-ae").trains
    assert not registry.combination("residual-svd").trains


def test_a_dataset_path_is_relative_to_its_registry(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/r.toml").write_text('[datasets.mine]\nsource = "rows.csv"')
    source = Registry.load("elsewhere/r.toml").dataset("mine").source
    assert Path(source) == tmp_path / "elsewhere/rows.csv"


def test_a_changed_setting_reaches_nested_models_and_names_only_their_variants():
    settings = parse_assignments(["sae.sizes=[8, 4]", "sae.optimizer=sgd"])
    (denoising, variant), (_, other) = Registry.load().variants(["denoise-mlp", "mlp"], settings)
    assert denoising.recipes["denoiser"].base.sizes == (8, 4)
    assert (variant, other) == ("sae.optimizer=sgd sae.sizes=[8,4]", "")


def test_fine_tuning_can_be_set_by_the_combinations_name():
    settings = {"sae-classifier.fine_tune.epochs": 2}
    [(combination, _)] = Registry.load().variants(["sae-classifier"], settings)
    assert combination.fine_tune.epochs == 2


def test_patience_brings_validation_rows_and_the_classics_hold_out_nothing():
    registry = Registry.load()
    assert registry.variants(["mlp"], {"mlp.patience": 2})[0][0].validation == 0.1
    for name in registry.suite("classic").combinations:
        combination = registry.combination(name)
        assert (combination.validation, combination.calibration) == (0, 0)


@pytest.mark.parametrize("name", ["residual-propagated", "sae-pretrained"])
def test_a_users_suite_may_have_the_name_of_a_later_built_in_combination(name):
    assert load(f'suites.{name}.combinations = "mlp"').suite(name).combinations == ["mlp"]
