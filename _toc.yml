format: jb-book
root: notebooks/00_opening
parts:
  - caption: Method
    chapters:
      - file: notebooks/01_data
      - file: notebooks/02_wrappers
      - file: notebooks/03_local_judging
      - file: notebooks/04_api_judging
  - caption: Results
    chapters:
      - file: notebooks/05_noise_floors
      - file: notebooks/06_paired_tests
      - file: notebooks/06b_intervals
      - file: notebooks/06c_grades
      - file: notebooks/06d_papers_judges
      - file: notebooks/07_human_validation
      - file: notebooks/08_ranking_bootstrap
      - file: notebooks/08b_real_judges
  - caption: Beyond the paper
    chapters:
      - file: notebooks/09_ablations
      - file: notebooks/10_repairs
      - file: notebooks/10b_search
      - file: notebooks/11_planning_an_audit
      - file: notebooks/11b_testing_the_method
      - file: notebooks/12_corrected_rates
  - caption: In context
    chapters:
      - file: book/related-work
      - file: book/discussion
      - file: book/limitations
      - file: book/ethics
      - file: notebooks/13_reproducibility
      - file: notebooks/14_appendix
      - file: notebooks/15_repair_trials
      - file: book/glossary
  - caption: Manual
    chapters:
      - file: docs/install
      - file: docs/stages
      - file: docs/study
      - file: docs/your-judge
        sections:
          - file: docs/hosted-judges
          - file: docs/local-models
          - file: docs/tool-judges
          - file: docs/prompts
      - file: docs/your-replies
      - file: docs/reading-a-card
      - file: docs/gate
      - file: docs/repairs
      - file: docs/annotation
      - file: docs/rates
      - file: docs/python
      - file: docs/teaching
  - caption: Reference
    chapters:
      - file: book/commands
      - file: docs/judge-files
      - file: book/reference
      - file: docs/file-formats
      - file: docs/method
      - file: docs/benchmarks
      - file: docs/architecture
