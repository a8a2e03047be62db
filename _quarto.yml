project:
  type: website
  output-dir: _docs
  resources: [katex/**]

format:
  html:
    theme: default
    css: styles.css
    toc: true
    code-overflow: scroll
    grid:
      body-width: 980px
    html-math-method:
      method: katex
      url: /katex/

website:
  title: medlit
  search: true
  page-navigation: true
  page-footer: Research software, not a medical device. Apache-2.0.
  navbar:
    background: light
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      - section: Tutorials
        contents: [tutorials/your_data.ipynb, tutorials/one_piece.ipynb, tutorials/new_method.ipynb]
      - section: Findings
        contents: [findings/claims.ipynb, findings/methods.ipynb, findings/leaks.ipynb, findings/recipe.ipynb, findings/benchmarks.ipynb]
      - section: Common ground
        contents: [methods/backbones.ipynb, methods/contract.ipynb, methods/pooled.ipynb, methods/registry.ipynb]
      - section: DVPP
        contents: [methods/dvpp/pyramid.ipynb, methods/dvpp/rivals.ipynb, methods/criteria.ipynb]
      - section: UGPL
        contents:
          - methods/ugpl/evidence.ipynb
          - methods/ugpl/patches.ipynb
          - methods/ugpl/fusion.ipynb
          - methods/ugpl/loss.ipynb
          - methods/ugpl/model.ipynb
      - section: CGAD-Net
        contents:
          - methods/cgad/prior.ipynb
          - methods/cgad/noise.ipynb
          - methods/cgad/denoiser.ipynb
          - methods/cgad/classifier.ipynb
          - methods/cgad/model.ipynb
      - section: Answers to trust
        contents:
          - evaluation/metrics.ipynb
          - evaluation/intervals.ipynb
          - evaluation/calibration.ipynb
          - evaluation/conformal.ipynb
          - evaluation/referral.ipynb
          - evaluation/familiarity.ipynb
          - evaluation/safeguards.ipynb
          - evaluation/differences.ipynb
          - evaluation/plots.ipynb
      - section: Reference
        contents:
          - manual/inputs.ipynb
          - cli.ipynb
          - api.ipynb
          - training/recipes.ipynb
          - runs/folder.ipynb
          - manual/architecture.ipynb
      - section: Reading images
        contents:
          - imaging/phantoms.ipynb
          - imaging/scans.ipynb
          - imaging/windows.ipynb
          - imaging/pictures.ipynb
          - imaging/dicom.ipynb
          - imaging/pseudonyms.ipynb
          - imaging/series.ipynb
          - imaging/volumes.ipynb
          - imaging/medmnist.ipynb
          - imaging/sources.ipynb
          - imaging/preprocessing.ipynb
      - section: Data sets
        contents:
          - datasets/columns.ipynb
          - datasets/tables.ipynb
          - datasets/layouts.ipynb
          - datasets/registry.ipynb
          - datasets/cases.ipynb
          - datasets/cache.ipynb
          - datasets/copies.ipynb
          - datasets/shortcuts.ipynb
          - datasets/audit.ipynb
          - datasets/splits.ipynb
          - datasets/augmentation.ipynb
          - datasets/batches.ipynb
      - section: Training
        contents:
          - training/job.ipynb
          - training/devices.ipynb
          - training/callbacks.ipynb
          - training/learner.ipynb
          - training/fitting.ipynb
      - section: Runs
        contents:
          - runs/train.ipynb
          - runs/network.ipynb
          - runs/classifier.ipynb
          - runs/prediction.ipynb
          - runs/explanations.ipynb
          - runs/scoring.ipynb
          - runs/report.ipynb
          - runs/export.ipynb
      - section: Studies
        contents:
          - studies/comparison.ipynb
          - studies/study.ipynb
          - studies/probes.ipynb
          - studies/results.ipynb
          - studies/claims.ipynb
          - studies/bench.ipynb
          - studies/peers.ipynb
          - studies/timings.ipynb
      - section: Core
        contents: [core/errors.ipynb, core/files.ipynb, core/allocator.ipynb, core/pages.ipynb, core/site.ipynb]
