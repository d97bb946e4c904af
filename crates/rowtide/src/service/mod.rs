//! `rowtide serve`: everything that a configuration asks for, in one process.
//!
//! The process holds no state. Each part takes a lease in its database, so a second copy stands by.

mod check;
pub(crate) mod monitor;
pub(crate) mod supervisor;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use self::check::check;
use self::monitor::Monitor;
use self::supervisor::Supervisor;
use crate::config::{Config, Database, Tds};
use crate::endpoint::Endpoint;
use crate::sqlserver::Url;
use crate::{Error, Location, Result, Stop, jobs, queue, syncs, tsql, web};

/// So that a second copy has a frozen one's tasks as soon as it has its jobs and syncs.
const WORKER_LEASE: Duration = Duration::from_secs(8);

/// A running service. Dropping it lets each part finish its work in hand, and waits for all.
pub struct Service {
    supervisor: Supervisor,
    endpoints: Vec<Endpoint>,
    /// What the user must be told once: where it listens, and the secrets that it has made up.
    pub announcements: Vec<String>,
    /// With the token, unless the user chose that.
    pub dashboard_url: Option<String>,
}

/// A database of the configuration.
struct Site {
    name: String,
    location: Location,
    settings: Database,
    /// Whether its syncs read a SQL Server, and nothing else is asked of it.
    only_keeps_syncs: bool,
}

impl Service {
    /// Fails, with nothing started, if the configuration is wrong or an address is taken. A database
    /// that is down is waited for.
    pub fn start(config: &Config) -> Result<Service> {
        let sites = sites(config)?;
        let listener = config.http.address()?.map(web::Listener::bind).transpose()?;
        let token = config.http.chosen_token()?;
        let mut service = Service {
            supervisor: Supervisor::default(),
            endpoints: Vec::new(),
            announcements: Vec::new(),
            dashboard_url: None,
        };
        for site in &sites {
            site.settings.tds.iter().try_for_each(|tds| service.listen_for_tds(site, tds))?;
        }
        sites.iter().for_each(|site| service.start_parts(site, config));
        if let Some(listener) = listener {
            service.serve_http(listener, token, &sites);
        }
        Ok(service)
    }

    pub fn run_until(self, stop: &Stop) {
        stop.wait();
        tracing::info!("finishing the work in hand");
    }

    fn listen_for_tds(&mut self, site: &Site, tds: &Tds) -> Result<()> {
        match open_endpoint(&site.location, tds) {
            Err(error) if error.is_transient() => {
                let (location, tds) = (site.location.clone(), tds.clone());
                self.supervisor.start(&site.name, "tds", move |stop| {
                    let (_endpoint, announcements) = open_endpoint(&location, &tds)?;
                    announcements.iter().for_each(|line| tracing::info!("{line}"));
                    stop.wait();
                    Ok(())
                });
            }
            opened => {
                let (endpoint, announcements) = opened?;
                self.endpoints.push(endpoint);
                self.announcements.extend(announcements);
            }
        }
        Ok(())
    }

    fn start_parts(&mut self, site: &Site, config: &Config) {
        // An endpoint runs the jobs of its server's databases.
        if site.settings.tds.is_none() && !site.only_keeps_syncs {
            let location = site.location.clone();
            self.supervisor.start(&site.name, "jobs", move |stop| jobs::run_for_all(&location, stop));
        }
        for (name, request) in &site.settings.sync {
            let (location, request) = (site.location.clone(), request.clone());
            self.supervisor.start(&site.name, &format!("sync {name}"), move |stop| {
                syncs::serve(&location, &request, stop)
            });
        }
        for (server, settings) in site.settings.worker.clone() {
            let (location, config) = (site.location.clone(), config.clone());
            self.supervisor.start(&site.name, &format!("worker {server}"), move |stop| {
                let mut worker = queue::with_programs(queue::worker(location.clone(), &server), &config)?;
                worker.lease = WORKER_LEASE;
                settings.apply(&mut worker)?;
                worker.run(stop)
            });
        }
    }

    fn serve_http(&mut self, listener: web::Listener, chosen: Option<String>, sites: &[Site]) {
        let monitor = Arc::new(Monitor::new(self.supervisor.failures()));
        for Site { name, location, .. } in sites {
            monitor.expect(name, location);
            let (monitor, site, location) = (monitor.clone(), name.clone(), location.clone());
            self.supervisor.start(name, "monitor", move |stop| monitor.watch(&site, &location, stop));
        }
        let (address, is_chosen) = (listener.address(), chosen.is_some());
        let token = chosen.unwrap_or_else(|| hex::encode(rowtide_db::random::bytes::<16>()));
        let query = if is_chosen { String::new() } else { format!("?token={token}") };
        let url = format!("http://{}/{query}", reachable(address));
        if !address.ip().is_loopback() {
            tracing::warn!("the dashboard is not encrypted; put a proxy with TLS in front of {address}");
        }
        self.announcements.push(format!("The dashboard is at {url}"));
        self.dashboard_url = Some(url);
        self.supervisor.start("", "dashboard", move |stop| listener.serve(monitor.clone(), &token, stop));
    }
}

fn open_endpoint(location: &Location, tds: &Tds) -> Result<(Endpoint, Vec<String>)> {
    let (address, settings) = (tds.address()?, tds.settings()?);
    let server = tsql::Server::open(location.clone().into())?;
    let (endpoint, mut announcements) = (Endpoint::start(&server, address, settings)?, Vec::new());
    let from_environment = || std::env::var("ROWTIDE_SA_PASSWORD").ok().filter(|text| !text.is_empty());
    if let Some(password) =
        server.init_sa_password(tds.sa_password.clone().or_else(from_environment).as_deref())?
    {
        announcements.push(format!("The password of sa is {password}"));
        announcements.push("It is shown only this once. To choose another, set ROWTIDE_SA_PASSWORD.".into());
    }
    announcements.push(format!("Listening for TDS on {}", endpoint.address()));
    Ok((endpoint, announcements))
}

fn sites(config: &Config) -> Result<Vec<Site>> {
    let mut sites = Vec::new();
    let has_main = !config.main.is_empty() || config.others.is_empty();
    let others = config.others.iter().map(|(name, settings)| (Some(name.clone()), settings));
    for (name, settings) in has_main.then_some((None, &config.main)).into_iter().chain(others) {
        let missing = || Error::invalid("no database was given").fix("add db = \"URL or FILE\", or --db");
        let db = settings.db.as_deref().ok_or_else(missing)?;
        if let Some(server) = Url::detect(db)? {
            sites.extend(homes(name.as_deref().unwrap_or(server.database()), &server, settings)?);
            continue;
        }
        let location: Location = db.parse()?;
        let name = name.or(Some(location.label()).filter(|name| !config.others.contains_key(name)));
        let name = name.unwrap_or_else(|| location.to_string());
        sites.push(Site { name, location, settings: settings.clone(), only_keeps_syncs: false });
    }
    Ok(sites)
}

/// A SQL Server keeps nothing of ours, so its sites are the databases that keep its syncs.
fn homes(name: &str, server: &Url, settings: &Database) -> Result<Vec<Site>> {
    if settings.sync.is_empty() || settings.tds.is_some() || !settings.worker.is_empty() {
        return Err(Error::invalid(format!("on {server}, the service can only run syncs"))
            .fix("give that database a [sync.NAME], and neither tds nor a worker"));
    }
    let mut homes = Vec::<Site>::new();
    for (sync, request) in &settings.sync {
        let (location, request) = syncs::rehome(server, request)?;
        let known = homes.iter().position(|home| home.location.to_string() == location.to_string());
        let place = known.unwrap_or_else(|| {
            let name = format!("{name}/{sync}");
            homes.push(Site { name, location, settings: Database::default(), only_keeps_syncs: true });
            homes.len() - 1
        });
        homes[place].settings.sync.insert(sync.clone(), request);
    }
    Ok(homes)
}

/// No browser goes to 0.0.0.0.
fn reachable(address: SocketAddr) -> String {
    if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() }
}
