import os

import pandas as pd
import pytest
import timm
import torch
from hypothesis import settings
from timm.models import save_for_hf

import petvit
from benchmarks import heads

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    if not heads.DATA.is_dir():
        pytest.skip(f"no public test data in {heads.DATA}; PETVIT_TEST_DATA names its folder")
    return heads.DATA


@pytest.fixture(scope="session")
def make_backbone(tmp_path_factory):
    """Saves a two-block ViT with seeded weights, for tests that are not about the network."""

    def make(seed):
        folder = tmp_path_factory.mktemp("backbone")
        torch.manual_seed(seed)
        shape = {"depth": 2, "embed_dim": 96}
        network = timm.create_model("vit_tiny_patch16_224", num_classes=0, **shape)
        save_for_hf(network, folder, model_args=shape, safe_serialization=True)
        return folder

    return make


@pytest.fixture(scope="session")
def backbone(make_backbone):
    return make_backbone(0)


@pytest.fixture(scope="session")
def quiet(tmp_path_factory):
    """Options that share one cache, so that no scan is preprocessed twice."""
    return {"cache": tmp_path_factory.mktemp("cache"), "progress": False}


@pytest.fixture(scope="session")
def small(quiet, backbone):
    return quiet | {"settings": {"encoder.backbone": backbone}}


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """16 people with two sessions each, and a plain difference between the classes."""
    folder = tmp_path_factory.mktemp("simulated")
    return petvit.simulate(folder, people=16, sessions=2, effect=0.3, progress=False)


@pytest.fixture(scope="session")
def other_study(tmp_path_factory):
    """Other people under the same names."""
    folder = tmp_path_factory.mktemp("other")
    return table_of(petvit.simulate(folder, people=4, effect=0.3, seed=1, progress=False))


def table_of(made):
    table = pd.read_csv(made.cohort, sep="\t", dtype=str)
    return table.assign(pet=[os.fspath(made.cohort.parent / pet) for pet in table["pet"]])


@pytest.fixture(scope="session")
def everyone(simulated):
    return table_of(simulated)


@pytest.fixture
def training(everyone):
    """The first sessions, with an ADNI identifier for the last person."""
    return first_sessions(everyone)


def first_sessions(table):
    first = table[table["session"] == "1"].reset_index(drop=True)
    return first.replace({"subject": {"sub-016": "002_S_0295"}})


@pytest.fixture(scope="session")
def trained(everyone, small, tmp_path_factory):
    return petvit.run(
        first_sessions(everyone), tmp_path_factory.mktemp("run"), features=True, **small
    )
