"""What agents wrote runs nothing, misleads no one, and cannot make a view too large to open."""

import http.server
import threading

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
SVG = b"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(2)' width='9' height='9'><script>alert(3)</script></svg>"


def go(page, path):
    return page.goto(page.url.split("/ui/")[0] + "/ui/" + path)


def test_names_contents_and_messages_stay_text(sh, visit, look):
    sh(rf"""ramet create odd; cd odd/main; git init -q --template=; ramet branch odd try; cd ../try
        text=$(printf '{MARKUP}\033[2K\342\200\256txt.exe\377 "&')
        printf '%s\n' "$text" '</td></table><script>alert(4)</script>' >"$text.py"; ln -s "$text" link
        git add .; git commit -qm "$text" 2>/dev/null
        ramet checkpoint odd/try noted -m "$(printf '{MARKUP}\033[2K\342\200\256txt.exe')" """)
    page = visit(sh("ramet ui odd/try"))
    look(page, "hostile")
    for view in ["v/odd/r/try?split=true", "v/odd", "v/odd/attempts", "v/odd/r/noted/manage", "v/odd/r/try/files"]:
        go(page, view)
        text = page.locator("main").inner_text()
        assert f"{MARKUP}U+001B[2KU+202Etxt.exe" in text and "\x1b" not in text and "\u202e" not in text, view
        assert page.locator("main img, main script").count() == 0
    page.get_by_role("link", name=".py").click()
    expect(page.locator(".source")).to_contain_text('txt.exe\\xFF "&')
    go(page, "v/odd?q=%22%3E" + MARKUP)
    expect(page.get_by_role("searchbox")).to_have_value('">' + MARKUP)


def test_no_change_hides_behind_a_nul_a_move_an_image_or_its_files(sh, visit):
    sh(r"""ramet create sly; cd sly/main; git init -q --template=; echo 'moved payload' >clean.sh
        printf '\0\0\0' >a.png
        ramet branch sly dev; echo 1 >../dev/of-dev; ramet branch sly/dev try; cd ../try; mkdir .git/hooks drop
        printf 'nul payload\n\0\0\0\377' >.git/hooks/pre-push; mv clean.sh .git/hooks/pre-commit
        head -c 3M /dev/zero >a.png; touch drop/f; chmod 2777 drop""")
    page = visit(sh("ramet ui sly"))
    page.get_by_role("link", name="Attempts").click()
    page.get_by_role("link", name="Review").click()
    for text in ["nul payload", "moved payload", "3 B → 3.00 MiB", "Mode: 2777", "Promote into dev"]:
        expect(page.locator("main")).to_contain_text(text)
    assert "of-dev" not in page.content()


def test_an_uploaded_page_or_drawing_is_only_saved(sh, visit):
    page = visit(sh("ramet ui odd"))
    for name, content in [("page.html", b"<script>alert(5)</script>"), ("drawing.svg", SVG)]:
        go(page, "v/odd/r/main/files")
        page.get_by_label("Files to upload").set_input_files({"name": name, "mimeType": "text/html", "buffer": content})
        page.get_by_role("button", name="Upload", exact=True).click()
        page.get_by_role("link", name=name).click()
        expect(page.locator(".source")).to_contain_text("<script>")
        with page.expect_download() as saved, page.expect_response("**/download?*") as answer:
            page.get_by_role("link", name="Download").click()
        assert saved.value.suggested_filename == name
        assert answer.value.headers["content-security-policy"] == "sandbox"


def test_another_server_on_loopback_gets_no_cookie_and_posts_no_form(sh, visit):
    page, cookies = visit(sh("ramet ui odd")), []
    action = page.url + "/r/main/checkpoint"

    class Stranger(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            cookies.append(self.headers["Cookie"])
            form = f"<form method=post action={action}><button>Go</button></form>"
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{form}".encode())

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stranger)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    own_name = page.url.split(":")[1][2:]
    # The last knows the page's name, so the browser takes it for the same site.
    for host in ["127.0.0.1", "localhost", own_name]:
        assert not any(cookies)
        page.goto(f"http://{host}:{server.server_port}/ui/")
        page.get_by_role("button").click()
        expect(page.locator("main")).to_contain_text("another origin")
    assert "cp-" not in sh("ls odd")


def test_large_reviews_open_in_pages_or_cut_with_a_note(sh, visit, look):
    sh("""ramet create large; ramet branch large try --count 3; ramet branch large many --count 10000
        mkdir -p ../many; (cd ../many; seq 10000 | split -l 1 -a 4); ramet cp ../many large/try-1/many
        yes 'a line of text' | head -c 100M >large/try-2/big.txt
        head -c 5M /dev/zero | tr '\\0' x >large/try-3/line.js""")
    page = visit(sh("ramet ui large"))
    views = {
        "v/large?page=60": "of 10,00",
        "v/large/attempts": "9,802 more files",
        "v/large/r/try-1?page=200": "9951–10000 of 10,000 files",
        "v/large/r/try-2": "Too large to show",
        "v/large/r/try-2/files?path=big.txt": "more is not shown",
        "v/large/r/try-3": "5.00 MiB more not shown",
        "v/large/r/try-3/files?path=line.js": "more is not shown",
    }
    for number, (view, note) in enumerate(views.items()):
        assert len(go(page, view).body()) < 500_000
        expect(page.locator("main")).to_contain_text(note)
        look(page, f"large-{number}")
