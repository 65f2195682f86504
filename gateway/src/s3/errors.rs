//! The errors of the layers below, as S3 errors.

use http::StatusCode;
use ramet_fs::bucket;
use s3s::{S3Error, S3ErrorCode as Code, S3Result};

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
    use ramet_fs::Error::*;
    use ramet_store::Error as Store;
    let message = error.hint().map_or_else(|| error.to_string(), |hint| format!("{error}; {hint}"));
    let code = match error {
        Store(Store::NoVolume(_) | Store::NoRef { .. } | Store::Gone) => Code::NoSuchBucket,
        Store(Store::BadName { .. }) => Code::InvalidBucketName,
        Store(Store::NameInUse(_)) => Code::BucketAlreadyOwnedByYou,
        Store(Store::ReadOnly(_) | Store::Followed { .. }) | NotPermitted => Code::AccessDenied,
        Store(Store::NoSpace) => {
            return custom("InsufficientStorage", StatusCode::INSUFFICIENT_STORAGE, message);
        }
        Store(Store::Quota { .. }) => {
            return custom("QuotaExceeded", StatusCode::FORBIDDEN, message);
        }
        Store(Store::Limit { .. }) | Invalid(_) => Code::InvalidRequest,
        TooLarge => Code::EntityTooLarge,
        Store(Store::OutOfDescriptors) => Code::SlowDown,
        // A rollback takes away what a request in flight had staged.
        Store(Store::Refused { .. }) | Busy(_) | Stale | NotFound => Code::OperationAborted,
        _ => {
            tracing::error!(%error, "an S3 request failed");
            Code::InternalError
        }
    };
    S3Error::with_message(code, message)
}

/// Runs work that touches the store where it cannot hold up other connections.
pub(super) fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> S3Result<T> + Send + 'static,
) -> impl Future<Output = S3Result<T>> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.map_err(S3Error::internal_error)? }
}
