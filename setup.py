"""Hand the requirements and commands of settings.ini to setuptools, and ship data/ inside the package."""

from configparser import ConfigParser

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]

setup(
    packages=[*find_packages(include=["medlit*"]), "medlit.data"],
    package_dir={"medlit.data": "data"},
    package_data={"medlit.data": ["*.toml"]},
    include_package_data=False,
    install_requires=settings["requirements"].split(),
    extras_require={extra: settings[f"{extra}_requirements"].split() for extra in ("dev", "bench")},
    entry_points={"console_scripts": settings["console_scripts"].split()},
)
