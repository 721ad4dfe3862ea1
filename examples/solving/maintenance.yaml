kind: schedule
resources:
  engineers: {capacity: 2}
  database: {busy: [["1:00", "1:30"]]}
tasks:
  - {id: backup, duration: 50, uses: [engineers, database]}
  - {id: migrate, duration: 40, after: backup, uses: {engineers: 2, database: 1}}
  - {id: patch, duration: 70, uses: [engineers]}
  - {id: tidy, duration: 90, uses: [engineers], optional: true}
deadline: "2:30"
