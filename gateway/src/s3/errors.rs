//! The errors of the layers below, as S3 errors.

use http::StatusCode;
use ramet_fs::bucket;
use s3s::{S3Error, S3ErrorCode as Code, S3Result};

use super::Refusal;

/// Translates a failure of the layers below.
pub(super) trait OrS3<T> {
    fn or_s3(self) -> S3Result<T>;
}

impl<T, E: Into<bucket::Error>> OrS3<T> for Result<T, E> {
    fn or_s3(self) -> S3Result<T> {
        self.map_err(|error| translate(&error.into()))
    }
}

/// An error whose code s3s does not know.
pub(super) fn custom(
    code: &'static str,
    status: StatusCode,
    message: impl Into<String>,
) -> S3Error {
    let mut error = S3Error::with_message(Code::Custom(code.into()), message.into());
    error.set_status_code(status);
    error
}

fn translate(error: &bucket::Error) -> S3Error {
    use bucket::Error::*;
    let code = match error {
        NoKey => Code::NoSuchKey,
        BadKey(_) => Code::InvalidArgument,
        KeyTooLong => Code::KeyTooLongError,
        FileInTheWay(_) | DirectoryInTheWay(_) => {
            return custom("PathConflict", StatusCode::CONFLICT, error.to_string());
        }
        Condition => Code::PreconditionFailed,
        MetadataTooLarge => Code::MetadataTooLarge,
        NoUpload => Code::NoSuchUpload,
        NoPart(_) => Code::InvalidPart,
        PartOrder => Code::InvalidPartOrder,
        PartTooSmall(_) => Code::EntityTooSmall,
        NotEmpty(_) => Code::BucketNotEmpty,
        Files(error) => return translate_files(error),
    };
    S3Error::with_message(code, error.to_string())
}

fn translate_files(error: &ramet_fs::Error) -> S3Error {
    let message = error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}; {hint}"));
    Refusal { code: error.code().into(), message }.into()
}

impl From<Refusal> for S3Error {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let code = match &*code {
            "no_volume" | "no_ref" | "gone" => Code::NoSuchBucket,
            "bad_name" => Code::InvalidBucketName,
            "name_in_use" => Code::BucketAlreadyOwnedByYou,
            "not_empty" => Code::BucketNotEmpty,
            "forbidden" | "read_only" | "not_permitted" => Code::AccessDenied,
            "no_space" => {
                return custom("InsufficientStorage", StatusCode::INSUFFICIENT_STORAGE, message);
            }
            "quota" => return custom("QuotaExceeded", StatusCode::FORBIDDEN, message),
            "limit" | "invalid" => Code::InvalidRequest,
            "too_large" => Code::EntityTooLarge,
            "overloaded" => Code::SlowDown,
            "host_down" => Code::ServiceUnavailable,
            // A rollback takes away what a request in flight had staged.
            "refused" | "busy" | "stale" | "not_found" => Code::OperationAborted,
            _ => {
                tracing::error!(message, "an S3 request failed");
                Code::InternalError
            }
        };
        Self::with_message(code, message)
    }
}

/// Runs work that touches the store where it cannot hold up other connections.
pub(super) fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> S3Result<T> + Send + 'static,
) -> impl Future<Output = S3Result<T>> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.map_err(S3Error::internal_error)? }
}
