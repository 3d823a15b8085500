# Copy this to .github/workflows/, and report.toml to the top of a repository from which pip can install fitonce.
name: Nightly report
on:
  schedule:
    - cron: "30 2 * * *"
  workflow_dispatch:
concurrency: scaling-report
permissions:
  contents: read
jobs:
  report:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m venv .venv && .venv/bin/pip install . scikit-learn
      # A cache cannot be changed, so each run saves a new one and the next restores the latest.
      - uses: actions/cache/restore@v4
        with:
          path: reports/history
          key: report-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: report-history-
      - run: .venv/bin/fitonce report report.toml --out reports >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: reports/history
          key: report-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: scaling-report
          path: reports
