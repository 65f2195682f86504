//! A guest's user, as `--user` and an image's `USER` name one.

/// Whom a command runs as.
#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    /// The user's id.
    pub uid: u32,
    /// The first group's id.
    pub gid: u32,
    /// The other groups.
    pub groups: Vec<u32>,
    /// The user's name, if the guest has one for the id.
    pub name: Option<String>,
    /// The home folder.
    pub home: String,
}

impl Account {
    /// Finds `USER[:GROUP]`, each a name or a number, in the texts of `/etc/passwd` and `/etc/group`.
    /// A number need not be listed, and `root` is always known. The error says what is missing.
    pub fn find(wanted: &str, passwd: &str, groups: &str) -> Result<Self, String> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let number = |text: &str| match text {
            "root" => Some(0),
            _ => text.parse().ok().filter(|id| *id != u32::MAX),
        };
        let listed = rows(passwd).find_map(|row| match row[..] {
            [name, _, uid, gid, _, home, ..] if name == user || uid == user => {
                Some((number(uid)?, number(gid)?, name, home))
            }
            _ => None,
        });
        let (uid, gid, name, home) = match (listed, number(user)) {
            (Some((uid, gid, name, home)), _) => (uid, gid, Some(name), home),
            (None, Some(0)) => (0, 0, Some("root"), "/root"),
            (None, Some(uid)) => (uid, uid, None, "/"),
            (None, None) => return Err(format!("/etc/passwd has no user {user:?}")),
        };
        let groups =
            || rows(groups).filter_map(|row| Some((row[0], number(row.get(2)?)?, *row.get(3)?)));
        let gid = match groups().find(|listed| listed.0 == group) {
            _ if group.is_empty() => gid,
            Some((_, gid, _)) => gid,
            None => number(group).ok_or(format!("/etc/group has no group {group:?}"))?,
        };
        let has_user = |members: &str| members.split(',').any(|member| Some(member) == name);
        let groups = groups().filter(|row| has_user(row.2)).map(|row| row.1).collect();
        Ok(Self { uid, gid, groups, name: name.map(String::from), home: home.into() })
    }

    /// The name that the text of `/etc/passwd` or `/etc/group` has for an id, or else the number.
    pub fn name_in(text: &str, id: u32) -> String {
        let id = id.to_string();
        rows(text).find(|row| row.get(2) == Some(&&*id)).map(|row| row[0].into()).unwrap_or(id)
    }

    /// A path, in which a leading `~` stands for the home folder.
    pub fn expand(&self, path: &str) -> String {
        let rest = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        rest.map_or_else(|| path.into(), |rest| format!("{}{rest}", self.home))
    }
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split(':').collect())
}

#[cfg(test)]
mod tests {
    use super::Account;

    #[test]
    fn a_user_is_found_by_name_or_number() {
        let (passwd, groups) =
            ("\napp:x:1000:100::/home/app:/bin/sh\n", "sudo:x:27:a,app\nstaff:x:50:\n");
        let find = |wanted| {
            Account::find(wanted, passwd, groups).map(|it| (it.uid, it.gid, it.groups, it.home))
        };
        assert_eq!(find("app"), Ok((1000, 100, vec![27], "/home/app".into())));
        assert_eq!(find("1000:staff"), Ok((1000, 50, vec![27], "/home/app".into())));
        assert_eq!(find("7:8"), Ok((7, 8, vec![], "/".into())));
        assert_eq!(find("root"), Ok((0, 0, vec![], "/root".into())));
        assert!(["nobody", "app:none", "", "4294967295"].map(find).iter().all(Result::is_err));
    }
}
