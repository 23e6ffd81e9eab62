//! Random collectives, against a model of the specification's groups.

use pjrt::{CompileOptions, Executable};

use super::*;

/// A collective over replicas, which may not fit them, on a `tensor<12xf32>`.
pub struct RandomCollective {
    pub text: String,
    pub replicas: usize,
    operation: &'static str,
    groups: Vec<Vec<usize>>,
    /// The size of group that its types are written for.
    size: usize,
}

pub fn random_collective(random: &mut fastrand::Rng) -> RandomCollective {
    let operations = ["all_gather", "all_reduce", "reduce_scatter", "all_to_all", "collective_permute"];
    let (operation, replicas) = (random.choice(operations).unwrap(), random.usize(1..=4));
    let mut sometimes_wrong = |right: usize| if random.usize(..4) == 0 { random.usize(1..=4) } else { right };
    let mut ids: Vec<usize> = (0..sometimes_wrong(replicas)).collect();
    let width = if operation == "collective_permute" || ids.len() == 4 && sometimes_wrong(1) > 1 {
        2
    } else {
        ids.len()
    };
    let size = sometimes_wrong(width);
    random.shuffle(&mut ids);
    let groups: Vec<Vec<usize>> = ids.chunks_exact(width).map(<[usize]>::to_vec).collect();
    let table = match groups.len() {
        0 => format!("dense<> : tensor<0x{width}xi64>"),
        rows => format!("dense<{groups:?}> : tensor<{rows}x{width}xi64>"),
    };
    let sum = "({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %c : tensor<f32> })";
    let (region, attributes, length) = match operation {
        "all_gather" => ("", "all_gather_dim = 0, replica_groups".into(), 12 * size),
        "all_reduce" => (sum, "replica_groups".into(), 12),
        "reduce_scatter" => (sum, "scatter_dimension = 0, replica_groups".into(), 12 / size),
        "all_to_all" => (
            "",
            format!("split_dimension = 0, concat_dimension = 0, split_count = {size}, replica_groups"),
            12,
        ),
        _ => ("", "source_target_pairs".into(), 12),
    };
    let text = format!(
        r#"func.func @main(%x: tensor<12xf32>) -> tensor<{length}xf32> {{
          %y = "stablehlo.{operation}"(%x) {region} {{{attributes} = {table}}} : (tensor<12xf32>) -> tensor<{length}xf32>
          return %y : tensor<{length}xf32> }}"#
    );
    RandomCollective { text, replicas, operation, groups, size }
}

impl RandomCollective {
    pub fn options(&self) -> CompileOptions {
        CompileOptions::new().replicas(self.replicas)
    }

    fn is_valid(&self) -> bool {
        let ids = self.groups.concat();
        ids.iter().all(|id| *id < self.replicas)
            && match self.operation {
                "collective_permute" => true,
                "all_reduce" => ids.len() == self.replicas,
                _ => ids.len() == self.replicas && self.groups[0].len() == self.size,
            }
    }

    fn expected(&self, replica: usize) -> Vec<f32> {
        let input = |id: &usize| input(*id);
        if self.operation == "collective_permute" {
            return self
                .groups
                .iter()
                .find(|pair| pair[1] == replica)
                .map_or(vec![0.0; 12], |pair| input(&pair[0]));
        }
        let group = self.groups.iter().find(|group| group.contains(&replica)).unwrap();
        let part = |whole: Vec<f32>| {
            whole
                .chunks(12 / group.len())
                .nth(group.iter().position(|id| *id == replica).unwrap())
                .unwrap()
                .to_vec()
        };
        let sum = (0..12).map(|at| group.iter().map(|id| input(id)[at]).sum()).collect();
        match self.operation {
            "all_gather" => group.iter().flat_map(input).collect(),
            "all_reduce" => sum,
            "reduce_scatter" => part(sum),
            _ => group.iter().flat_map(|id| part(input(id))).collect(),
        }
    }

    /// A valid one gives the specification's result, and any other is refused. Returns whether it was valid.
    #[track_caller]
    pub fn check(&self, compiled: pjrt::Result<Executable>) -> bool {
        assert_eq!(
            compiled.is_ok(),
            self.is_valid(),
            "{} replicas: {}\n{compiled:?}",
            self.replicas,
            self.text
        );
        let Ok(executable) = compiled else { return false };
        let inputs = executable.split(0, &(0..self.replicas).flat_map(input).collect::<Vec<_>>()).unwrap();
        for (replica, outputs) in
            executable.run_all(inputs.into_iter().map(|x| [x])).unwrap().iter().enumerate()
        {
            assert_eq!(floats(&outputs[0]), self.expected(replica), "replica {replica}: {}", self.text);
        }
        true
    }
}

fn input(replica: usize) -> Vec<f32> {
    (0..12).map(|at| (replica * 100 + at) as f32).collect()
}

#[test]
fn each_is_refused_or_gives_the_right_result() {
    let (client, mut random) = (client(), fastrand::Rng::with_seed(1));
    let mut is_valid = || {
        let collective = random_collective(&mut random);
        collective.check(client.compile_with(&collective.text, &collective.options()))
    };
    let valid = (0..200).filter(|_| is_valid()).count();
    assert!((80..=170).contains(&valid), "{valid}");
}
