"""Inspect's own checks of a sandbox."""

import pytest
from e2b import AsyncSandbox, Sandbox
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from inspect_sandboxes.e2b._single_env import E2BSingleServiceEnvironment

# Why the adapter cannot pass each, on any server.
NO_USER, NO_PERMISSIONS = "it takes no user for files", "it acts as root, and never raises PermissionError"
BEYOND_THE_ADAPTER = {
    "test_read_file_as_user": NO_USER,
    "test_write_file_as_user": NO_USER,
    "test_exec_permission_error": NO_PERMISSIONS,
    "test_read_file_not_allowed": NO_PERMISSIONS,
    "test_write_binary_file_without_permissions": NO_PERMISSIONS,
    "test_write_text_file_without_permissions": NO_PERMISSIONS,
}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(timeout=1500) as sandbox:
        yield sandbox


@pytest.fixture
async def sandbox_env(request, sandbox):
    if reason := BEYOND_THE_ADAPTER.get(request.node.originalname):
        request.node.add_marker(pytest.mark.xfail(reason=reason, strict=True))
    return E2BSingleServiceEnvironment(await AsyncSandbox.connect(sandbox.sandbox_id))
