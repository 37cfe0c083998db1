site_name: Inferwatch
site_description: Continuous benchmarking for LLM inference
use_directory_urls: false # so that the built site can be opened from a folder

theme:
  name: mkdocs
  highlightjs: false # it would be fetched from a CDN
  color_mode: auto

plugins:
  - search

# `mkdocs build --strict` fails on each of these.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - How to:
      - how-to/watch-a-server.md
      - how-to/find-capacity.md
      - how-to/replay-traffic.md
      - how-to/gate-a-pull-request.md
      - how-to/find-the-commit.md
      - how-to/choose-a-quantisation.md
      - how-to/speculative-decoding.md
      - how-to/add-a-worker.md
      - how-to/python.md
      - how-to/write-a-suite.md
  - Manual:
      - suites.md
      - load.md
      - alerts.md
      - experiments.md
      - configuration.md
      - history.md
      - dashboard.md
      - operations.md
      - security.md
      - architecture.md
      - figures.md
      - untried.md
  - Reference:
      - reference/settings.md
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/servers.md
      - reference/files.md
      - reference/limits.md
      - reference/api.md
      - reference/sql.md
