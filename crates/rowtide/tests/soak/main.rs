//! Two copies of `rowtide serve` deliver a bank's transfers from both engines to every kind of
//! consumer, while one thing after another breaks. Nothing may be lost or doubled.
//!
//! By default each fault happens once. `scripts/soak` runs the long form.

mod bank;
mod disk;
mod faults;
mod footprint;
mod oracle;
mod reader;
mod service;
mod wire;
mod world;
mod writers;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rowtide::Stop;

use crate::faults::Fault;
use crate::footprint::Footprint;
use crate::service::Service;
use crate::world::World;

#[test]
fn nothing_is_lost_or_doubled() {
    let Some(disks) = disk::mounted() else {
        return disk::run_again_with_disks("nothing_is_lost_or_doubled", duration());
    };
    let seed = setting("ROWTIDE_SOAK_SEED").unwrap_or(1);
    println!("seed {seed}");
    let (world, stop, mut random) = (World::build(disks), Stop::default(), Rng::with_seed(seed));
    let footprints = std::thread::scope(|scope| {
        let (world, stop) = (&world, &stop);
        let _stops_the_threads = StopOnDrop(stop);
        world.banks.iter().for_each(writers::allow_more);
        let writers = writers::start(scope, world, &mut random);
        let mut service = Service::start(world, seed);
        for bank in &world.banks {
            scope.spawn(move || reader::poll(bank, stop));
            scope.spawn(move || oracle::audit(bank, stop));
        }
        let footprints = break_things(world, &mut service, &mut random);
        writers.finish();
        settle("all is delivered", || world.banks.iter().flat_map(oracle::discrepancies).collect());
        service.finish();
        footprints
    });
    for bank in &world.banks {
        println!("{}", bank.summary());
        oracle::prove_that_it_can_fail(bank);
    }
    footprint::assert_flat(&footprints);
}

/// Runs rounds of all faults until the time is up. Returns the long-lived copy's footprint after each.
fn break_things(world: &World, service: &mut Service, random: &mut Rng) -> Vec<Footprint> {
    let (started, mut footprints, mut counts) = (Instant::now(), Vec::new(), BTreeMap::<_, u32>::new());
    world.await_flow();
    println!("at the start: {}", service.footprint());
    while footprints.is_empty() || started.elapsed() < duration() {
        for fault in Fault::round(random) {
            world.banks.iter().for_each(writers::migrate);
            world.banks.iter().for_each(writers::allow_more);
            std::thread::sleep(Duration::from_millis(random.u64(..300)));
            println!("{:6.1} s: {fault:?}", started.elapsed().as_secs_f64());
            fault.strike(world, service, random);
            world.await_flow();
            *counts.entry(fault).or_default() += 1;
        }
        footprints.push(service.footprint());
        println!("after round {}: {}", footprints.len(), footprints.last().unwrap());
    }
    println!("faults in {} s: {counts:?}", started.elapsed().as_secs());
    footprints
}

fn duration() -> Duration {
    Duration::from_secs(setting("ROWTIDE_SOAK_SECONDS").unwrap_or(0))
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// Waits until nothing is amiss, or fails with what still is.
#[track_caller]
fn settle(what: &str, mut amiss: impl FnMut() -> Vec<String>) {
    let (started, mut has_told) = (Instant::now(), false);
    loop {
        let amiss = amiss();
        if amiss.is_empty() {
            return;
        }
        let (waited, amiss) = (started.elapsed().as_secs(), amiss.join("\n"));
        assert!(waited < 180, "gave up waiting until {what}:\n{amiss}");
        if waited >= 15 && !std::mem::replace(&mut has_told, true) {
            println!("still waiting until {what}:\n{amiss}");
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Ends the threads of a scope, also when the test fails.
struct StopOnDrop<'a>(&'a Stop);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.request();
    }
}
