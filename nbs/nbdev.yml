project:
  output-dir: _docs

website:
  title: "medlit"
  site-url: "/"
  description: "Literate medical image classification: UGPL, CGAD-Net and DVPP, with answers you can check"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
