/// New settings for a capture or cleanup job. `None` keeps one as it is.
#[derive(Clone, Debug, Default)]
pub struct JobChange {
    pub maxtrans: Option<i64>,
    pub maxscans: Option<i64>,
    pub continuous: Option<bool>,
    pub pollinginterval: Option<i64>,
    pub retention: Option<i64>,
    pub threshold: Option<i64>,
    pub consumer_limit: Option<i64>,
    /// `Some(None)` removes the schedule.
    pub schedule: Option<Option<String>>,
}
