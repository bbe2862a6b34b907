from aezoo.testing import parametrize_with_checks


@parametrize_with_checks()
def test_every_installed_recipe_conforms(check):
    check()
