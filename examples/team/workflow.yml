# For .github/workflows/. It looks after the pull requests of every plan that the team has shared.
# It keeps nothing between runs, and may overlap with itself or with a colleague's command.
name: Look after pull requests
on:
  schedule:
    - cron: "*/30 * * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  sync:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Set the variable EVENTPLAN_GIT_URL to where eventplan's repository is.
      - run: pipx install "eventplan[forges] @ git+$EVENTPLAN_GIT_URL"
        env:
          EVENTPLAN_GIT_URL: ${{ vars.EVENTPLAN_GIT_URL }}
      # Install here whatever the plans' commands and checks need.
      - run: eventplan sync --all
        env:
          # Whoever can push there can run commands in this job.
          EVENTPLAN_SHARED: ${{ vars.EVENTPLAN_SHARED }}
          EVENTPLAN_USER: scheduled-job
          GITHUB_TOKEN: ${{ secrets.BOT_TOKEN }}
