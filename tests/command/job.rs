//! `devices` and `stress` as nodes of a job.

use std::process::Command;

use crate::conventions::on;
use crate::support::{Fake, assert_contains, file_url, install, pjrt, run, run_together, scratch};

fn in_job(mut command: Command, url: &str, id: usize, nodes: usize) -> Command {
    command.args(["--store", url, "--node-id", &id.to_string(), "--nodes", &nodes.to_string()]);
    command
}

#[test]
fn devices_joins_and_restarts() {
    let (fake, folder) = (Fake::new(&[]), scratch());
    let url = file_url(folder.path());
    for nodes in [2, 3] {
        let ran =
            run_together((0..nodes).map(|id| in_job(on(&fake, &["devices", "--json"]), &url, id, nodes)));
        for (id, ran) in ran.into_iter().enumerate() {
            let expected = serde_json::json!({"node_id": id, "nodes": nodes, "store": url});
            assert_eq!(ran.exits(0).json()["platforms"][0]["job"], expected);
        }
        assert_eq!(pjrt::kv::open(&url).unwrap().list("").unwrap().len(), 2);
    }
}

#[test]
fn the_cpu_plugin_joins_but_stays_single_process() {
    install("cpu");
    let folder = scratch();
    let node = |id| in_job(pjrt(&["devices", "--plugin=cpu", "--json"]), &file_url(folder.path()), id, 2);
    for ran in run_together([0, 1].map(node)) {
        let json = ran.exits(0).json();
        let devices = json["platforms"][0]["devices"].as_array().unwrap();
        assert!(devices.iter().all(|device| device["addressable"] == true && device["process_index"] == 0));
    }
}

#[test]
fn stress_joins_once_for_each_process() {
    let (fake, folder) = (Fake::new(&[]), scratch());
    let stress = || on(&fake, &["stress", "--json", "--iterations=4", "--threads=3", "--processes=3"]);
    for ran in run_together([0, 1].map(|id| in_job(stress(), &file_url(folder.path()), id, 2))) {
        assert_eq!(ran.exits(0).json()["created"], 36);
    }
}

#[test]
fn a_timeouts_own_message_comes_before_the_child_is_killed() {
    let (fake, folder) = (Fake::new(&[]), scratch());
    let url = file_url(folder.path());
    let alone = |id, words: &str| {
        let ran = run(&mut in_job(on(&fake, &["devices", "--json", "--timeout=0.5"]), &url, id, 3)).exits(1);
        assert!(ran.json()["unavailable"][0]["crash"].is_null(), "{}", ran.stdout);
        assert_contains(ran.stderr, &[words, &url]);
    };
    alone(1, "node 0, which keeps the roll, never arrived");
    alone(0, "nodes 1, 2 never arrived");
}

#[test]
fn a_node_that_never_makes_its_client_is_named_by_its_key() {
    let (fake, folder) = (Fake::new(&[]), scratch());
    let url = file_url(folder.path());
    let builder = pjrt::Job::builder().store_url(&url).node(0, 2);
    let idle = std::thread::spawn(|| builder.join());
    // Node 0 is waiting before the command starts, so that the timeout is spent on the key.
    pjrt::kv::open(&url).unwrap().get("job1/0:/attempt/0", std::time::Duration::MAX).unwrap();
    let ran = run(&mut in_job(on(&fake, &["devices", "--timeout=2"]), &url, 1, 2)).exits(1);
    assert_contains(ran.stderr, &["waiting for the key", "global_topology/fake", &url]);
    idle.join().unwrap().unwrap();
}

#[test]
fn the_scheduler_gives_the_id_the_count_and_the_prefix() {
    let fake = Fake::new(&[]);
    for (variables, prefix) in [
        ("JAX_PROCESS_ID=# JAX_NUM_PROCESSES=2", ""),
        (
            "SLURM_PROCID=# SLURM_NTASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=127.0.0.[1-2]",
            "slurm-7.0",
        ),
        ("OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=2 PRTE_LAUNCHED=1 PMIX_NAMESPACE=a@1", "ompi-a@1"),
        ("TPU_WORKER_ID=# TPU_WORKER_HOSTNAMES=127.0.0.1,127.0.0.1", "gke-127.0.0.1"),
        ("JOB_COMPLETION_INDEX=# HOSTNAME=train-# JAX_NUM_PROCESSES=2", "k8s-train"),
    ] {
        let folder = scratch();
        let url = file_url(folder.path());
        let node = |id| {
            let mut command = on(&fake, &["devices"]);
            let variables = variables.replace('#', id);
            command
                .env("PJRT_STORE", &url)
                .envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
            command
        };
        for (id, ran) in run_together(["0", "1"].map(node)).into_iter().enumerate() {
            assert_contains(ran.exits(0).stdout, &[&format!("node {id} of 2")]);
        }
        assert_contains(&pjrt::kv::open(&url).unwrap().list("").unwrap()[0], &[&format!(":{prefix}/")]);
    }
}

#[test]
fn what_is_not_known_is_asked_for() {
    let fake = Fake::new(&[]);
    for (flags, words) in [
        (&["--node-id=1"][..], "--nodes"),
        (&["--nodes=2"], "--node-id"),
        (&["--node-id=0", "--nodes=2"], "PJRT_STORE=file://"),
        (&["--node-id=2", "--nodes=2"], "no node 2 in a job of 2"),
    ] {
        assert_contains(run(on(&fake, &["devices"]).args(flags)).exits(1).stderr, &[words]);
    }
    // A scheduler's variables alone do not make the command wait.
    run(on(&fake, &["devices"]).env("JAX_PROCESS_ID", "1").env("JAX_NUM_PROCESSES", "2")).exits(0);
}

#[test]
fn a_client_that_does_not_span_its_job_says_so() {
    let (folder, plugin, store) = (scratch(), crate::support::cpu(), crate::support::memory());
    let node = |id: &str| {
        pjrt(&["devices", "--plugin=cpu", "--store", &file_url(folder.path()), "--nodes=2", "--node-id", id])
    };
    for ran in run_together(["0", "1"].map(node)) {
        assert_contains(ran.exits(0).stderr, &["warning: the cpu client does not span its job of 2 nodes"]);
    }
    let builder = || plugin.client().store(store.clone()).node(1, 2);
    assert!(!builder().build().unwrap().spans_job());
    assert!(plugin.client().build().unwrap().spans_job());
}

#[test]
fn a_collective_that_cannot_span_its_job_is_refused_unless_it_is_wanted() {
    let sum = |replicas: usize| {
        let group = Vec::from_iter(0..replicas);
        format!(
            r#"module attributes {{mhlo.num_replicas = {replicas} : i32}} {{ func.func @main(%x: tensor<f32>) -> tensor<f32> {{
              %y = "stablehlo.all_reduce"(%x) ({{ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
                %c = stablehlo.add %a, %b : tensor<f32>
                stablehlo.return %c : tensor<f32>
              }}) {{replica_groups = dense<[{group:?}]> : tensor<1x{replicas}xi64>}} : (tensor<f32>) -> tensor<f32>
              return %y : tensor<f32> }} }}"#
        )
    };
    // Only the partitioner gives this one a collective.
    let gather = r#"func.func @main(%x: tensor<4xf32> {mhlo.sharding = "{devices=[2]<=[2]}"})
        -> (tensor<4xf32> {mhlo.sharding = "{replicated}"}) { return %x : tensor<4xf32> }"#;
    let builder = || crate::support::cpu().client().store(crate::support::memory()).node(1, 2);
    let (refusing, local) = (builder().build().unwrap(), builder().local_collectives().build().unwrap());
    let refused = |outcome| {
        crate::support::assert_error(outcome, pjrt::ErrorKind::Unsupported, &["2 nodes", "local_collectives"])
    };
    for program in [sum(1), sum(2), gather.into()] {
        refused(refusing.compile(&program));
        local.compile(&program).unwrap();
    }
    // SAFETY: the bytes have only just been saved.
    refused(unsafe { refusing.load_executable(&local.compile(sum(2)).unwrap().serialize().unwrap()) });
    refusing.compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }").unwrap();
}
