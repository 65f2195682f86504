//! The requests that `object_store` has no call for, signed with its credentials: S3's listing of versions, and Azure's
//! conditional delete.

use http::header::{AUTHORIZATION, IF_MATCH};
use http::{Method, StatusCode};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::azure::{AzureAuthorizer, AzureCredential, AzureCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpRequest, HttpRequestBody, HttpResponse, ReqwestConnector,
};
use object_store::path::Path;
use object_store::{ClientOptions, Error as Failure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use tokio::sync::OnceCell;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

pub enum Signer {
    S3 { credentials: AwsCredentialProvider, region: String },
    Azure { credentials: AzureCredentialProvider, account: String },
}

pub struct Direct {
    /// The bucket's.
    pub url: String,
    pub signer: Signer,
    pub options: ClientOptions,
    pub client: OnceCell<HttpClient>,
}

/// One version of an object.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Version {
    pub key: String,
    pub version_id: String,
    #[serde(default)]
    pub e_tag: String,
    pub size: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Page {
    version: Vec<Version>,
    is_truncated: bool,
    next_key_marker: String,
    next_version_id_marker: String,
}

fn failed(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Failure {
    Failure::Generic { store: "bucket", source: error.into() }
}

/// As `encoding-type=url` spells it.
fn decoded(key: &str) -> String {
    percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into()
}

impl Direct {
    /// Mends the signature of a request that has gained a condition. Only Azure's account keys sign those.
    pub async fn sign_again(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        if let Signer::Azure { credentials, .. } = &self.signer
            && matches!(*credentials.get_credential().await?, AzureCredential::AccessKey(_))
        {
            request.headers_mut().remove(AUTHORIZATION);
            self.sign(request).await?;
        }
        Ok(())
    }

    async fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        match &self.signer {
            Signer::S3 { credentials, region } => {
                AwsAuthorizer::new(&*credentials.get_credential().await?, "s3", region)
                    .try_authorize(request, None)
            }
            Signer::Azure { credentials, account } => {
                AzureAuthorizer::new(&*credentials.get_credential().await?, account)
                    .try_authorize(request)
            }
        }
    }

    async fn send(&self, request: http::request::Builder) -> object_store::Result<HttpResponse> {
        let mut request = request.body(HttpRequestBody::empty()).map_err(failed)?;
        self.sign(&mut request).await?;
        let connect = async || ReqwestConnector::default().connect(&self.options);
        self.client.get_or_try_init(connect).await?.execute(request).await.map_err(failed)
    }

    /// The versions of the objects whose keys begin with `prefix`, up to the key `last`. There are none if the server or the
    /// credentials allow no such listing.
    pub async fn versions(
        &self,
        prefix: &str,
        last: Option<&str>,
    ) -> object_store::Result<Vec<Version>> {
        let Signer::S3 { .. } = self.signer else { return Ok(Vec::new()) };
        let (mut all, mut marker) = (Vec::new(), String::new());
        let escaped = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        loop {
            let url = format!(
                "{}?versions=&encoding-type=url&prefix={}{marker}",
                self.url,
                escaped(prefix)
            );
            let response = self.send(http::Request::get(url)).await?;
            match response.status() {
                StatusCode::OK => {}
                StatusCode::BAD_REQUEST
                | StatusCode::FORBIDDEN
                | StatusCode::NOT_FOUND
                | StatusCode::METHOD_NOT_ALLOWED
                | StatusCode::NOT_IMPLEMENTED => break,
                status => {
                    return Err(failed(format!("it answered {status} to a listing of versions")));
                }
            }
            let xml = response.into_body().bytes().await.map_err(failed)?;
            let page: Page = quick_xml::de::from_reader(&*xml).map_err(failed)?;
            all.extend(
                page.version
                    .into_iter()
                    .map(|version| Version { key: decoded(&version.key), ..version }),
            );
            let key = decoded(&page.next_key_marker);
            let next = format!(
                "&key-marker={}&version-id-marker={}",
                escaped(&key),
                escaped(&page.next_version_id_marker)
            );
            if !page.is_truncated || next == marker || last.is_some_and(|last| *key > *last) {
                break;
            }
            marker = next;
        }
        Ok(all)
    }

    /// Deletes an object if it has this ETag. False if it has another.
    pub async fn delete(&self, path: &Path, etag: &str) -> object_store::Result<bool> {
        let url = format!("{}/{}", self.url, utf8_percent_encode(path.as_ref(), RESERVED_IN_PATH));
        let request =
            http::Request::builder().method(Method::DELETE).uri(url).header(IF_MATCH, etag);
        match self.send(request).await?.status() {
            StatusCode::PRECONDITION_FAILED | StatusCode::NOT_FOUND => Ok(false),
            status if status.is_success() => Ok(true),
            status => Err(failed(format!("it answered {status} to the delete of {path}"))),
        }
    }
}
