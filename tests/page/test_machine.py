"""The views of a guest. The volume `app` has a machine."""

from playwright.sync_api import expect


def test_jobs_ports_refusals_and_the_root_disk_are_shown(sh, visit, look):
    sh(r"""ramet vm start app; ramet branch app try --count 2; ramet vm suspend app
        ramet vm exec app/try-2 -- sh -c 'echo 1 >/etc/planted; wget -q http://refused.test; exit 3' || true
        ramet vm suspend app/try-2
        ramet vm exec app/try-1 -d -- httpd -f -p 8000
        ramet vm exec app/try-1 -d -- sh -c 'printf "<img src=x onerror=alert(1)>\033[31mred\033[2K\342\200\256\377\n"
            until [ -e go ]; do sleep 0.2; done; echo finished'""")
    page = visit(sh("ramet ui app"))
    home = page.url
    page.get_by_role("link", name="Attempts").click()
    expect(page.get_by_role("row", name="Last jobs")).to_contain_text("exit 3")
    assert "suspended" in sh("ramet vm list app | grep try-2")
    look(page, "attempts-jobs")

    page.get_by_role("link", name="printf").click()
    expect(page.locator(".output")).to_contain_text("<img src=x onerror=alert(1)>redU+001B[2KU+202E \\xFF")
    sh("touch app/try-1/go")
    expect(page.locator("#job")).to_contain_text("exit 0")
    expect(page.locator(".output")).to_contain_text("finished")
    look(page, "job")

    sh(f"echo '<form method=post action={home}/r/main/checkpoint><button>Go</button></form>' >app/try-1/index.html")
    page.get_by_role("link", name="Machine").click()
    expect(page.get_by_role("button", name="Link to port")).to_have_text(["Link to port 8000"])
    page.get_by_role("button", name="Link to port").click()
    look(page, "machine")
    page.goto(page.locator(".notice a").inner_text())
    page.get_by_role("button", name="Go").click()
    expect(page.locator("main")).to_contain_text("another origin")

    page.goto(f"{home}/outside")
    look(page, "refused")
    page.get_by_role("button", name="Allow for this branch").click()
    expect(page.get_by_role("row", name="refused.test")).to_contain_text("allowed now")
    assert "app/try-2" in sh("ramet egress list app")

    page.goto(f"{home}/r/try-2")
    look(page, "review-machine")
    page.get_by_role("link", name="List each file").click()
    expect(page.locator("main")).to_contain_text("etc/planted")
