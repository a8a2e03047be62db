PYTHON ?= python3
KATEX := 0.16.22
export PATH := $(CURDIR)/.venv/bin:$(PATH)

# Quarto from the PATH if it is there, or else from conda-forge.
ifeq ($(shell command -v quarto),)
QUARTO := .tools/quarto/bin/quarto
WITH_QUARTO := micromamba run -p $(CURDIR)/.tools/quarto
endif

.PHONY: demo test lint export docs readme lab gpu

demo: .venv/installed  ## train and report on synthetic CT phantoms
	.venv/bin/medlit demo

test: .venv/installed  ## run every notebook, and tests/
	OMP_NUM_THREADS=1 .venv/bin/nbdev_test --n-workers 2 --do-print
	OMP_NUM_THREADS=1 .venv/bin/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

export: .venv/installed  ## write medlit/ from nbs/
	.venv/bin/nbdev_export

docs: .venv/installed $(QUARTO) nbs/katex  ## build the site into _docs/
	rm -rf _proc
	OMP_NUM_THREADS=1 $(WITH_QUARTO) .venv/bin/nbdev_docs

readme: .venv/installed $(QUARTO)  ## write README.md from nbs/index.ipynb
	rm -rf _proc
	$(WITH_QUARTO) .venv/bin/nbdev_readme
	.venv/bin/python -c "import pathlib, re; p = pathlib.Path('README.md'); \
	p.write_text(re.sub(r'\]\((?:\./)?([\w/]+\.(?:ipynb|png))', r'](nbs/\1', p.read_text('utf-8')), 'utf-8')"

lab: .venv/installed
	.venv/bin/jupyter lab nbs

gpu: .venv/installed  ## on a machine with a GPU: its tests, then its benchmarks, into runs/gpu/
	.venv/bin/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'There is no GPU here.')"
	.venv/bin/pip install -q -e ".[bench]"
	.venv/bin/pytest -q tests/test_gpu.py
	.venv/bin/medlit bench throughput pieces peers_ct peers_skin peers_volumes --out runs/gpu

.venv/installed: settings.ini setup.py pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[dev]"
	touch $@

.tools/quarto/bin/quarto:
	@command -v micromamba >/dev/null || { echo "The docs need Quarto (quarto.org), or micromamba to fetch it."; exit 1; }
	micromamba create -y -q -p $(CURDIR)/.tools/quarto -c conda-forge quarto

# The site carries its own KaTeX, so that equations show without a network.
nbs/katex:
	mkdir -p .tools && cd .tools && npm pack --silent katex@$(KATEX) && tar xzf katex-$(KATEX).tgz
	mkdir -p $@/fonts
	cp .tools/package/dist/katex.min.* $@ && cp .tools/package/dist/fonts/*.woff2 $@/fonts
