# Runs where the repository variable ENGINE_PYTHON names an engine's environment on the runner.
name: GPU conformance

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Take this run as the new baseline, whatever it finds
        type: boolean

permissions:
  contents: read

concurrency: gpu-conformance

jobs:
  conformance:
    if: vars.ENGINE_PYTHON != ''
    runs-on: [self-hosted, linux, "${{ vars.GPU_LABEL || 'gpu' }}"]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Install tox
        run: python3 -m venv .venv && .venv/bin/pip install -q tox
      - name: Run against the last good night
        env:
          ENGINE_PYTHON: ${{ vars.ENGINE_PYTHON }}
          ACCEPT: ${{ inputs.accept }}
        run: |
          baseline=~/.local/state/gpuconform/baseline.json
          against=()
          if [[ -e $baseline && $ACCEPT != true ]]; then against=(--baseline "$baseline"); fi
          status=0
          .venv/bin/tox -e nightly -- --python "$ENGINE_PYTHON" "${against[@]}" || status=$?
          if [[ $status == 0 || ($status == 1 && $ACCEPT == true) ]] &&
            grep -q '^ "complete": true' reports/report.json; then
            install -D -m 644 reports/report.json "$baseline"
          fi
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpuconform-report
          path: |
            reports/report.*
            reports/junit.xml
