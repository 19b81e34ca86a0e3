ReadPackage( "staticdata", "lib/names.gi" );
ReadPackage( "staticdata", "lib/recipes.gi" );
ReadPackage( "staticdata", "lib/compressed.gi" );
ReadPackage( "staticdata", "lib/fields.gi" );
ReadPackage( "staticdata", "lib/groups.gi" );
ReadPackage( "staticdata", "lib/images.gi" );
