import unittest

from app import VERSION, respond


class Routes(unittest.TestCase):
    def test_health_names_the_version(self):
        self.assertEqual(respond("/health"), (200, {"status": "ok", "version": VERSION}))

    def test_other_paths_are_not_found(self):
        self.assertEqual(respond("/admin")[0], 404)
