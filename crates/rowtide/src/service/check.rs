//! `rowtide serve --check`: would each part start?

use super::{Site, sites};
use crate::config::Config;
use crate::health::{Finding, Level};
use crate::{Result, queue, servers, sync, syncs, tsql};

/// Tries each part against its databases, and changes nothing.
pub fn check(config: &Config) -> Result<Vec<Finding>> {
    config.http.address()?;
    config.http.chosen_token()?;
    Ok(sites(config)?.iter().flat_map(check_site).collect())
}

fn check_site(site: &Site) -> Vec<Finding> {
    let judge = |part: &str, outcome: Result<String>| {
        let topic = format!("{}: {part}", site.name);
        outcome.map_or_else(
            |error| Finding::of_error(&topic, &error),
            |text| Finding::new(Level::Ok, &topic, text),
        )
    };
    let (location, settings) = (&site.location, &site.settings);
    let mut findings = Vec::from_iter((!site.only_keeps_syncs).then(|| judge("database", reach(site))));
    for (name, request) in &settings.sync {
        let outline = syncs::preview(location, request);
        let describe = |outline: sync::Outline| {
            let tables: Vec<_> = outline.tables.iter().map(|table| table.source.to_string()).collect();
            format!("{} of {} to {}", outline.mode.name(), tables.join(", "), outline.target)
        };
        findings.push(judge(&format!("sync {name}"), outline.map(describe)));
    }
    for server in settings.worker.keys() {
        let found = queue::home(location.clone()).connect().and_then(|mut db| servers::get(&mut db, server));
        findings.push(judge(&format!("worker {server}"), found.map(|_| "its linked server is known".into())));
    }
    if let Some(tds) = &settings.tds {
        let address = tds.settings().and_then(|_| tds.address());
        findings.push(judge("tds", address.map(|address| format!("would listen on {address}"))));
    }
    findings
}

fn reach(site: &Site) -> Result<String> {
    match site.location.clone().into() {
        tsql::Backend::Folder(folder) => Ok(format!("the embedded server in {}", folder.display())),
        tsql::Backend::Database(location) => location.connect().map(|_| format!("reached {location}")),
    }
}
