//! The audit log.

use axum::extract::Query;
use ramet_protocol::audit::{AuditEntry, AuditQuery};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Reply};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(audit))
}

/// List who changed what, and who was refused
#[utoipa::path(get, path = "/v1/audit", tag = "keys", params(AuditQuery),
    security(("key" = ["admin"])), responses((status = OK, description = "The newest entries, oldest first", body = [AuditEntry])))]
async fn audit(call: Call, Query(query): Query<AuditQuery>) -> Reply<Vec<AuditEntry>> {
    call.json(move |service| service.audit(&query)).await
}
