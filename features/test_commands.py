from pytest_bdd import scenarios

scenarios("running.feature", "merging.feature", "recovering.feature")
