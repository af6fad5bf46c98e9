"""The Dask executor on its own: what it sends, and what it does when things fail."""

import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest

from featherweight.engine.backends.isolation.runtime import Worker
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.errors import RuntimeCrash
from featherweight.engine.core.executor import Batches, Runnable
from featherweight.engine.core.progress import Progress
from tests import graphs

pytest.importorskip("distributed")

from featherweight.engine.backends.dask import connection
from featherweight.engine.backends.dask.connection import open_cluster
from featherweight.engine.backends.dask.roster import Roster
from tests.cluster.rig import FAULTY, SITE, until


def answers(cluster, path, batches, runtime=None):
    return list(cluster.answers(Runnable(runtime or OnnxRuntime(), path), batches))


def test_nothing_is_sent_twice_and_a_client_that_vanishes_leaves_nothing(rig, disk, monkeypatch):
    monkeypatch.setattr(Roster, "close", lambda self: None)
    case = graphs.mlp(rows=8, width=1024)
    model, batches, expected = (
        case.save(disk / "inputs"),
        Batches.of(case.batches()),
        graphs.run(case.proto, case.batches()),
    )
    size = model.stat().st_size
    with open_cluster(rig.address, OnnxRuntime(), Progress()) as cluster:
        np.testing.assert_equal(answers(cluster, model, batches), expected)
        assert size < cluster.roster.sent_bytes < 1.01 * size
        assert len(rig.leftovers()) == 2

        shutil.rmtree(model.parent)
        np.testing.assert_equal(answers(cluster, model, batches), expected)
        assert cluster.roster.sent_bytes < 1.01 * size

        other = graphs.changed(case, lambda bias: bias + 1, "b3").save(disk / "other")
        np.testing.assert_equal(answers(cluster, other, batches), graphs.run(other, case.batches()))
        assert cluster.roster.sent_bytes < 1.3 * size
        assert "did 24 of 24 tasks" in cluster.notes[0]
    until(lambda: not rig.leftovers())
    until(lambda: not any(psutil.Process(worker.pid).children() for worker in rig.workers.values()))


def test_a_crash_costs_no_worker_and_this_machine_says_whose_fault_it_is(rig, tmp_path, monkeypatch):
    case = graphs.mlp(rows=1)
    sound, batches, expected = case.save(tmp_path), Batches.of(case.batches()), graphs.run(case.proto, case.batches())
    case.proto.doc_string = FAULTY
    faulty, before = case.save(tmp_path, "faulty.onnx"), rig.addresses
    (tmp_path / "sitecustomize.py").write_text(SITE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("featherweight.engine.backends.isolation.runtime._idle", [])
    monkeypatch.setattr("featherweight.engine.backends.dask.cluster._MOST_FAULTS", 1)
    with open_cluster(rig.address, OnnxRuntime(), Progress()) as cluster, closing(Worker()) as worker:
        with pytest.raises(RuntimeCrash, match="crashed on the model"):
            answers(cluster, faulty, batches, worker.isolate(OnnxRuntime()))
        assert len(cluster.roster.members) == 2

        np.testing.assert_equal(answers(cluster, faulty, batches), expected)  # this process has no such fault
        assert "left out: it fails at what this machine can do (The runtime crashed" in cluster.notes[1]
        np.testing.assert_equal(answers(cluster, sound, batches), expected)
        assert "1 Dask worker did 1 of 3 tasks" in cluster.notes[0]
    assert rig.addresses == before


@pytest.mark.skipif(not shutil.which("cc") or sys.platform == "win32", reason="It needs a C compiler.")
def test_workers_load_their_own_copy_of_a_library_of_operators(rig, disk, tmp_path):
    log, library = tmp_path / "copies", disk / "operators.so"
    source = f"""#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>
        void* RegisterCustomOps(void* options, void* api) {{
            static int here; Dl_info own; dladdr(&here, &own);
            FILE* log = fopen("{log}", "a"); fprintf(log, "%s\\n", own.dli_fname); fclose(log); return 0; }}"""
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=source, text=True, check=True)
    case, runtime = graphs.mlp(rows=4), OnnxRuntime([library])
    with open_cluster(rig.address, runtime, Progress()) as cluster:
        log.unlink()
        assert len(answers(cluster, case.save(disk), Batches.of(case.batches()), runtime)) == 4
    copies = set(log.read_text().splitlines())
    assert len(copies) == 2 and all(copy.startswith(str(rig.folder)) for copy in copies)


def test_a_local_cluster_listens_on_loopback_and_its_loss_ends_no_work(tmp_path, monkeypatch):
    def listening():
        return {x.laddr for x in psutil.Process().net_connections() if x.status == psutil.CONN_LISTEN}

    def remembered(started=connection.distributed.LocalCluster, **options):
        local.append(started(**options))
        return local[0]

    case, before, local = graphs.mlp(rows=64), listening(), []
    monkeypatch.setattr(connection.distributed, "LocalCluster", remembered)
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 2)
    with open_cluster(1, OnnxRuntime(), Progress()) as cluster:
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        results = cluster.answers(Runnable(OnnxRuntime(), case.save(tmp_path)), Batches.of(case.batches()))
        first = next(results)
        local[0].close()
        np.testing.assert_equal([first, *results], graphs.run(case.proto, case.batches()))
        assert "was lost. The search went on on this machine." in cluster.notes[-1]
    assert listening() == before


def test_a_worker_can_be_left_out_after_the_scheduler_has_gone():
    with open_cluster(1, OnnxRuntime(), Progress()) as cluster:
        [member] = cluster.roster.members.values()
        cluster.roster._client.close()  # as it does itself, between two looks at who is there
        cluster.roster.dismiss(member, "has a full disk")
        assert not cluster.roster.members
