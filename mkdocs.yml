# The manual as a site, built by Zensical: `pip install ".[docs]"`, then `zensical serve`.
site_name: aezoo
site_description: A zoo of autoencoder models on JAX and Flax

theme:
  font: false  # the system's fonts, so that no page asks another host for anything
  features: [content.code.copy, navigation.sections, search.highlight]

nav:
  - index.md
  - Your own data:
      - your-data.md
      - pictures.md
      - anomalies.md
      - series.md
      - service.md
      - data.md
      - picture-files.md
      - python.md
      - model-files.md
      - export.md
  - Comparing models:
      - families.md
      - running.md
      - leaderboard.md
      - metrics.md
      - statistics.md
      - scaling.md
      - observers.md
      - paper.md
      - dictionaries.md
  - The models:
      - residual.md
      - recipes.md
      - benchmarks.md
  - Extending aezoo:
      - plugins.md
      - tasks.md
      - kinds.md
      - column-types.md
      - api.md
      - architecture.md

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          # The source is read and never imported, so a build needs none of aezoo's dependencies.
          paths: [src]
          options:
            allow_inspection: false
            # Docstrings describe shared arguments once, or several on a line.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            extensions: [tools/release/fence_examples.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
