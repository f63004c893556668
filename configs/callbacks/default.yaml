# Only the checkpoint that a run resumes from. Add any callback: +callbacks.NAME._target_=package.Class
{}
