import os
import socket

import pytest
from processes import finish, start

import petvit
from petvit.features.backbone import load_backbone, weights_digest


def test_downloaded_weights_serve_without_a_network_and_copied_ones_without_a_cache(tmp_path):
    fetched, copy = petvit.weights(), petvit.weights(tmp_path / "copy")
    assert fetched.path.is_file() and f"encoder.backbone={tmp_path / 'copy'}" in str(copy)
    networks = [load_backbone(name) for name in (fetched.backbone, str(copy.path))]
    assert weights_digest(networks[0]) == weights_digest(networks[1])
    assert networks[0].pretrained_cfg["mean"] == tuple(networks[1].pretrained_cfg["mean"])
    assert str(fetched.path.parent) not in (copy.path / "config.json").read_text()

    with socket.create_server(("127.0.0.1", 0)) as hub:  # it never answers
        hub.setblocking(False)
        silent = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        assert finish(start("weights", env=silent))[0] == 0
        with pytest.raises(BlockingIOError):
            hub.accept()


def test_without_a_network_or_weights_the_advice_is_to_fetch_them(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        cut_off = os.environ | {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "hub")}
        status, said = finish(start("demo", "-o", tmp_path / "out", env=cut_off))
    assert status == 2 and "run `petvit weights`" in said
    assert not (tmp_path / "out").exists()


def test_a_folder_of_the_users_is_not_written_to(tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(petvit.PetvitError, match="did not make"):
        petvit.weights(tmp_path)
