//! A bucket of S3, or of a server like it.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use rowtide_db::{Error, Result};
use ureq::Agent;

use crate::target::http;
use crate::target::url::Options;

const TIMEOUT: Duration = Duration::from_secs(600);
/// After these, the sync's own pauses take over.
const RETRIES: usize = 3;

#[derive(Clone)]
pub(super) struct Bucket {
    pub name: String,
    pub prefix: Path,
    endpoint: Option<String>,
    region: Option<String>,
    uses_instance_role: bool,
}

impl Bucket {
    pub fn parse(path: &str, options: &mut Options) -> Result<Bucket> {
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        let is_fit = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
        let prefix = Path::parse(prefix).ok().filter(|_| !name.is_empty() && name.chars().all(is_fit));
        let prefix = prefix.ok_or_else(|| {
            Error::invalid("the URL is malformed")
                .fix("give delta+s3://BUCKET/PREFIX, and keys in the environment")
        })?;
        let (endpoint, region) = (options.text("endpoint"), options.text("region"));
        endpoint.as_deref().map(http::parse_url).transpose()?;
        let uses_instance_role = match options.text("credentials").as_deref() {
            None => false,
            Some("instance") => true,
            Some(_) => return Err(Error::invalid("the option credentials can only be instance")),
        };
        Ok(Bucket { name: name.into(), prefix, endpoint, region, uses_instance_role })
    }

    /// It sends no request yet.
    pub fn open(&self) -> Result<Box<dyn ObjectStore>> {
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(&self.name)
            .with_http_connector(Transport(http::agent(TIMEOUT)))
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() })
            .with_disable_bulk_delete(true);
        for (key, value) in [(Key::S3Endpoint, &self.endpoint), (Key::Region, &self.region)] {
            builder = value.iter().fold(builder, |builder, value| builder.with_config(key, value));
        }
        if !self.uses_instance_role && !has_credentials(&builder) {
            return Err(Error::invalid("the environment has no credentials for S3").fix(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; or, on EC2, add ?credentials=instance to the URL",
            ));
        }
        let store = builder.build().map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Box::new(PrefixStore::new(store, self.prefix.clone())))
    }
}

/// With none of these, the library would ask the machine's metadata service.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let ways: [&[Key]; 4] = [
        &[Key::AccessKeyId],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    ways.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some()))
}

/// Our own HTTP client. It blocks, which is fine since each store has a runtime to itself.
#[derive(Clone, Debug)]
struct Transport(Agent);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let broken = |error: ureq::Error| HttpError::new(HttpErrorKind::Interrupted, error);
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let response = match head.method.as_str() {
            "PUT" | "POST" => self.0.run(ureq::http::Request::from_parts(head, &body[..])),
            _ => self.0.run(ureq::http::Request::from_parts(head, ())),
        };
        let (head, body) = response.map_err(broken)?.into_parts();
        let body = body.into_with_config().read_to_vec().map_err(broken)?;
        Ok(HttpResponse::from_parts(head, Bytes::from(body).into()))
    }
}
