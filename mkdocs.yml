site_name: ocmo
site_description: Online classifiers that learn the probability and the best threshold together
strict: true
# Pages are plain files, so the site also opens from a folder.
use_directory_urls: false

exclude_docs: templates/

nav:
  - Start:
      - index.md
      - tutorial.md
      - glossary.md
  - Deciding:
      - events.md
      - metrics.md
      - late-labels.md
      - deciding.md
      - reasons.md
      - many.md
      - river.md
      - fitted.md
      - batch.md
  - Evaluating:
      - evaluate.md
      - cli.md
      - files.md
      - times.md
  - Going live:
      - backfill.md
      - serving.md
      - running.md
      - kafka.md
      - messages.md
      - operating.md
      - deploying.md
      - saving.md
      - compiling.md
  - Measurements:
      - choosing.md
      - benchmarks.md
      - papers.md
      - baselines.md
  - How it works:
      - adaptive.md
      - models.md
      - boosted.md
      - history.md
      - architecture.md
  - Reference:
      - Every public name: api.md
      - combining.md
      - extending.md

theme:
  name: material
  font: false # The default fonts come from another host.
  features: [navigation.sections, navigation.footer, content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - footnotes
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/templates
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            heading_level: 3
            show_root_toc_entry: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            members_order: source
            # Members that ocmo's packages share with one another, and that are no promise.
            filters:
              - "!^_"
              - "!^(active_rule|active_scorer|adopt_labels|answer_for|answer_to|choices_in|for_rule|learn_in_part)$"
              - "!^(learns_early|look|note_decision|rows_at_once|scores_in|serve_again|takes_arrays)$"
              - "!^(absent_from|among|check_real|features_learned|fitted_at|metric_so_far|over|rate_name|score_in)$"
              - "!^(serve_request|set_fields|spellings|upgrade_state)$"
