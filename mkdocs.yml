site_name: lipopt
site_description: Guaranteed bounds on a policy's return from logged transitions
strict: true

theme:
  name: readthedocs
  highlightjs: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Problems, solvers and results: guide/index.md
      - Data: guide/data.md
      - Policies and noise: guide/policies.md
      - Adapters: guide/adapters.md
      - Random systems: guide/random.md
      - System slopes: guide/system-slopes.md
      - Estimated slopes: guide/estimated-slopes.md
      - Function classes: guide/classes.md
      - Local constants: guide/local-constants.md
      - Analysis: guide/analysis.md
      - Plots: guide/plots.md
      - Verification: guide/verification.md
      - Saved proofs: guide/saved-proofs.md
      - Extending: guide/extending.md
      - Performance: performance.md
  - Theory:
      - Method: theory/method.md
      - Programs: theory/programs.md
      - Confidence intervals: theory/random.md
      - Reachable sets: theory/reach.md
      - Experiments: theory/experiments.md
  - Reference:
      - lipopt: api/index.md
      - lipopt.plot: api/plot.md
      - lipopt.testing: api/testing.md
      - lipopt.certificates: api/certificates.md
      - The format of a saved proof: proof-format.md
      - Glossary: glossary.md
  - For contributors: development.md

# A strict build fails on each of these.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Several parameters can share one entry, and constructors inherit theirs.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            # A module shows the names in its __all__, and a class its public members and operators.
            filters: ["!^_", "^__(version|call|getitem|add|and)__$"]
            show_if_no_docstring: true
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_root_toc_entry: false
            show_source: false
