//! The programs in examples/, and the library's trial hook, which needs a `main` of its own.

use crate::support::{Fake, assert_contains, example, file_url, install, run, run_together, scratch};

#[test]
fn the_readmes_program_runs() {
    install("cpu");
    let block =
        include_str!("../../README.md").split("```rust\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(include_str!("../../examples/readme.rs").split_once("\n\n").unwrap().1, block);
    assert!(include_str!("../../docs/getting-started.md").contains(block));
    assert_eq!(run(&mut example("readme")).exits(0).stdout, "[2.0, 4.0] on CpuDevice(id=0)\n");
}

#[test]
fn devices_are_listed() {
    install("cpu");
    assert_contains(run(&mut example("devices")).exits(0).stdout, &["   3  cpu  device, pinned_host"]);
}

#[test]
fn a_network_trains() {
    install("cpu");
    let printed = run(example("train").env("JAX_PLATFORMS", "cpu")).exits(0).stdout;
    let losses: Vec<f32> =
        printed.lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(losses.len() == 6 && losses.is_sorted_by(|before, after| before > after), "{printed}");
    assert!(losses[5] < 0.005 && losses[5] < losses[0] / 50.0, "{printed}");
    assert_eq!(include_str!("../../examples/programs/train.mlir").matches("tf.aliasing_output").count(), 4);
}

#[test]
fn training_goes_on_from_a_checkpoint_on_another_mesh() {
    install("cpu");
    let folder = scratch();
    let printed = run(example("mesh").arg(folder.path().join("mesh.safetensors"))).exits(0).stdout;
    let losses: Vec<f32> =
        printed.lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    let [first, _, resumed, last, restored, restored_last] = losses[..] else { panic!("{printed}") };
    assert!(last < first / 20.0 && last < resumed / 1.5, "{printed}");
    assert!(
        (restored / resumed - 1.0).abs() < 1e-4 && (restored_last / last - 1.0).abs() < 1e-4,
        "{printed}"
    );
    assert_contains(printed, &[r#""data": 2, "model": 2"#, r#""data": 4, "model": 1"#]);
}

#[test]
fn a_model_is_served_over_http() {
    use std::io::{BufRead, BufReader, Read, Write};

    install("cpu");
    let mut server =
        example("serve").env("JAX_PLATFORMS", "cpu").stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let post = |body: String| {
        let mut stream =
            std::net::TcpStream::connect(line.trim().strip_prefix("listening on ").unwrap()).unwrap();
        write!(
            stream,
            "POST /predict HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        serde_json::from_str::<Vec<[f32; 3]>>(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    let replies: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..20).map(|count| scope.spawn(move || post(format!("{:?}", vec![[1, 2]; count])))).collect();
        threads.into_iter().map(|thread| thread.join()).collect()
    });
    server.kill().unwrap();
    server.wait().unwrap();
    let powers = [1.0_f32, 2.0, -3.0].map(f32::exp);
    let is_right = |row: &[f32; 3]| {
        (0..3).all(|class| (row[class] - powers[class] / powers.iter().sum::<f32>()).abs() < 1e-6)
    };
    for (count, rows) in replies.into_iter().map(Result::unwrap).enumerate() {
        assert!(rows.len() == count && rows.iter().all(is_right), "{rows:?}");
    }
}

#[test]
fn a_program_calls_rust() {
    install("cpu");
    assert_eq!(run(&mut example("custom_call")).exits(0).stdout, "[0.50, 0.50, 0.27, 0.73]\n");
}

#[test]
fn multi_host() {
    install("cpu");
    let folder = scratch();
    let node = |id: &str| {
        let mut command = example("multi_host");
        command.env("PJRT_STORE", file_url(folder.path())).env("JAX_PLATFORMS", "cpu");
        command.env("JAX_PROCESS_ID", id).env("JAX_NUM_PROCESSES", "2");
        command
    };
    for (id, ran) in run_together(["0", "1"].map(node)).into_iter().enumerate() {
        assert_contains(ran.exits(0).stdout, &[&format!("node {id} of 2"), "seed 42"]);
    }
}

#[test]
fn a_job_restarts_from_its_checkpoint_after_a_kill() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    install("cpu");
    let folder = scratch();
    let node = |id: &str| {
        let mut command = example("restart");
        command.arg(folder.path().join("state.safetensors")).env("PJRT_STORE", file_url(folder.path()));
        command.env("JAX_PROCESS_ID", id).env("JAX_NUM_PROCESSES", "3");
        command
    };
    let start = |id| node(id).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let [mut first, mut victim, last] = ["0", "1", "2"].map(start);
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "saved step 20"));
    victim.kill().unwrap();
    victim.wait().unwrap();
    for ended in [first, last].map(|node| node.wait_with_output().unwrap()) {
        assert_eq!(ended.status.code(), Some(1));
        assert_contains(String::from_utf8_lossy(&ended.stderr), &["node 1 died"]);
    }
    let saved = lines.last().map_or("saved step 20".into(), Result::unwrap);
    for ran in run_together(["0", "1", "2"].map(node)) {
        let printed = ran.exits(0).stdout;
        assert_contains(&printed, &[&saved.replace("saved", "starting at")]);
        let weight: f32 = printed.trim().rsplit(' ').next().unwrap().parse().unwrap();
        assert!((weight - 3.0 * (1.0 - (31.0_f32 / 32.0).powi(100))).abs() < 1e-4, "{printed}");
    }
}

#[test]
fn a_trial_gives_each_outcome_as_a_value() {
    install("cpu");
    assert_contains(run(&mut example("trial")).exits(0).stdout, &["safe to load", "devices: 4"]);
    let ran = run(example("trial").env("XLA_FLAGS", "--no_such_flag")).exits(0);
    assert_contains(ran.stdout, &["carrying on without cpu", "exit(1)", "--no_such_flag"]);
    for (fault, words) in
        [("crash PJRT_Client_Create SIGSEGV", "SIGSEGV"), ("fail PJRT_Client_Create 7", "PERMISSION_DENIED")]
    {
        let fake = Fake::new(&[fault]);
        let ran = run(example("trial")
            .arg("fake")
            .env("PJRT_NAMES_AND_LIBRARY_PATHS", format!("fake:{}", fake.path().display())));
        assert_contains(ran.exits(0).stdout, &["carrying on without fake", words]);
    }
}
