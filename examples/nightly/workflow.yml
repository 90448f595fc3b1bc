# For .github/workflows/, with nightly.toml and outdated.mjs in the repository's root.
# Nothing is kept from one night to the next: the branch's commits say by themselves that they are eventplan's.
name: Nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
concurrency: nightly
permissions:
  contents: read
jobs:
  update:
    runs-on: ubuntu-latest
    # What still waits for a reviewer then is taken up the next night.
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Set the variable EVENTPLAN_GIT_URL to where eventplan's repository is.
      - run: pipx install "eventplan[forges] @ git+$EVENTPLAN_GIT_URL"
        env:
          EVENTPLAN_GIT_URL: ${{ vars.EVENTPLAN_GIT_URL }}
      - run: eventplan run nightly.toml
      # A token of a user or an app: a pull request that the workflow's own token opens starts no CI.
      - run: eventplan publish
        env:
          GITHUB_TOKEN: ${{ secrets.BOT_TOKEN }}
      - run: eventplan sync --all --watch
        env:
          GITHUB_TOKEN: ${{ secrets.BOT_TOKEN }}
