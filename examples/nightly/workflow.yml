# For .github/workflows/. It keeps one pull request up to date, and opens none when nothing changed.
# Nothing is kept from one night to the next: the branch's commits say by themselves that they are eventplan's.
name: Nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
concurrency: nightly
permissions:
  contents: write
  pull-requests: write
jobs:
  update:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Set the variable EVENTPLAN_GIT_URL to where eventplan's repository is.
      - run: pipx install "eventplan[forges] @ git+$EVENTPLAN_GIT_URL"
        env:
          EVENTPLAN_GIT_URL: ${{ vars.EVENTPLAN_GIT_URL }}
      - run: eventplan run nightly.toml
      # Only this step has the token, so no subplan does. In the repository's settings, let Actions open pull requests.
      - run: eventplan publish
        env:
          GITHUB_TOKEN: ${{ github.token }}
